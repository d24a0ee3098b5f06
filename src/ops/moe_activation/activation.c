#include "ops/moe_activation/activation.h"

#include "ops/activation.h"
#include "ops/table.h"

enum { R = ACTIVATED_R, H, I, BOUNDS };

const char *const kiln_gate_up_layout_names[] = {"concat", "interleaved", NULL};

static int64_t width(const kiln_header *args, const int64_t *size) {
  return kiln_activated_width(((const kiln_moe_activation_args *)args)->activation, size[H]);
}

static int64_t backward_width(const kiln_header *args, const int64_t *size) {
  return kiln_activated_width(((const kiln_moe_activation_backward_args *)args)->activation, size[H]);
}

static double make_offset(const int64_t *size, int64_t index, kiln_random *random) {
  return (double)(kiln_random_below(random, index ? size[R] + 2 : size[R] / 8 + 2) - 1);
}

#define SIZES [R] = {"R", .example = 65536, .run_time = true}, [H] = {"H", .example = 1536}
static const kiln_dimension dimensions[] = {SIZES, [I] = {"I", .derive = width}};
static const kiln_dimension backward_dimensions[] = {
    SIZES, [I] = {"I", .derive = backward_width}, [BOUNDS] = {"B", .example = 9}};

#define MATRIX(columns) .shape = {R, columns}, .dtypes = KILN_FLOATS
#define ACTIVATION SCALAR(activation, CHOICE), .choices = kiln_activation_and_gate_names, .initial = KILN_SWIGLU
#define LAYOUT SCALAR(gate_up_layout, CHOICE), .choices = kiln_gate_up_layout_names

#define ARGS kiln_moe_activation_args
static const kiln_field fields[] = {
    {INPUT(pre), MATRIX(H)},
    {OUTPUT(out), MATRIX(I), .like = AT(pre)},
    {OUTPUT(interleaved), .optional = true, MATRIX(H), .like = AT(pre)},
    {ACTIVATION},
    {LAYOUT},
};

#undef ARGS
#define ARGS kiln_moe_activation_backward_args
static const kiln_field backward_fields[] = {
    {INPUT(pre), MATRIX(H)},
    {INPUT(grad_out), MATRIX(I), .fill = KILN_FILL_WEIGHT, .fill_by = I},
    {INPUT(router_weights), .optional = true, .shape = {R}, .dtypes = KILN_FLOATS, .any_layout = true,
     .fill = KILN_FILL_POSITIVE},
    {INPUT(expert_offsets), .optional = true, .shape = {BOUNDS}, .dtypes = KILN_INDICES, .any_layout = true,
     .make = make_offset},
    {OUTPUT(grad_pre), MATRIX(H), .like = AT(pre)},
    {OUTPUT(weighted_postact), .optional = true, MATRIX(I), .like = AT(pre)},
    {OUTPUT(grad_router_weights), .optional = true, .shape = {R}, ONLY(KILN_FLOAT32), .any_layout = true},
    {ACTIVATION},
    {LAYOUT},
};

kiln_moe_activation_backward_args kiln_moe_activation_terms(const kiln_call *call) {
  if (call->operation == &kiln_moe_activation_backward_operation) return *(const ARGS *)kiln_call_args(call);
  const kiln_moe_activation_args *args = kiln_call_args(call);
  return (ARGS){.pre = args->pre,
                .grad_pre = args->interleaved,
                .weighted_postact = args->out,
                .activation = args->activation,
                .gate_up_layout = args->gate_up_layout};
}

static kiln_status check(kiln_call *call) {
  return kiln_check_halves(kiln_moe_activation_terms(call).activation, call->size[H]);
}

const kiln_operation kiln_moe_activation_operation = {
    .id = KILN_OP_MOE_ACTIVATION,
    .name = "moe_activation",
    .summary = "an activation of sorted rows, and their interleaved copy",
    TABLES(kiln_moe_activation_args, dimensions, fields),
    .check = check,
};

static const char *const backward_variants[] = {"router_weights=fp32 weighted_postact=dense grad_router_weights=fp32",
                                                "", NULL};

const kiln_operation kiln_moe_activation_backward_operation = {
    .id = KILN_OP_MOE_ACTIVATION_BACKWARD,
    .name = "moe_activation_backward",
    .summary = "the gradients of an activation times each row's weight",
    TABLES(ARGS, backward_dimensions, backward_fields),
    .variants = backward_variants,
    .check = check,
};
