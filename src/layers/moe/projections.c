/* The two projections with their activation, for callers who sort and combine by themselves. */
#include "layers/moe/experts.h"
#include "layers/moe/table.h"
#include "layers/tokens.h"
#include "ops/moe_activation/activation.h"

#define DIMENSIONS(width)                                                                                       \
  GIVEN_ROWS, SIZES, [I] = {"I", .derive = (width)},                                                            \
                     [T] = {"T", .example = 8192, .run_time = true, .same_as = R, .unless = AT(token_indices)}, \
                     OFFSET_COUNT
#define OFFSETS INPUT(expert_offsets), .shape = {BOUNDS}, INTEGERS, .make = kiln_make_offset
#define INDICES INPUT(token_indices), .optional = true, .shape = {R}, INTEGERS, BELOW(T)

/* ---- Up ---- */

#define ARGS kiln_moe_up_proj_act_args
ACTIVATED_WIDTH(up_width)
static const kiln_dimension up_dimensions[] = {DIMENSIONS(up_width)};
static const kiln_field up_fields[] = {
    {INPUT(x), .shape = {T, D}, ANY_FLOAT},
    {GATE_UP_WEIGHT},
    {OFFSETS},
    {INDICES},
    {INPUT(gate_up_bias), .optional = true, .shape = {E, H}, ANY_FLOAT},
    {OUTPUT(postact), .shape = {R, I}, ANY_FLOAT, .like = AT(x)},
    {OUTPUT(preact), .optional = true, PRE},
    {ACTIVATION},
    {SCALAR(gate_up_layout, CHOICE), .choices = kiln_gate_up_layout_names},
};

static kiln_status run_moe_up_proj_act(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const ARGS *args = kiln_call_args(call);
  kiln_sorted_rows rows = {call->size[R], args->expert_offsets, args->token_indices};
  kiln_up_projection up = {args->gate_up_weight, args->gate_up_bias,   args->preact,
                           args->activation,     args->gate_up_layout, KILN_INTERLEAVED};
  return kiln_project_up(job, &rows, args->x, &up, args->postact);
}

static kiln_status check_up(kiln_call *call) {
  return kiln_check_experts(call, ((const ARGS *)kiln_call_args(call))->activation);
}

static double up_flops(const kiln_call *call) { return kiln_expert_flops(call, 1, 0); }

const kiln_operation kiln_moe_up_proj_act_operation = {
    .id = KILN_OP_MOE_UP_PROJ_ACT,
    .name = "moe_up_proj_act",
    .summary = "the experts' first projection of gathered tokens, and its activation",
    TABLES(ARGS, up_dimensions, up_fields),
    .check = check_up,
    .products = 1,
    .stepwise = true,
    .flops = up_flops,
};

/* ---- Down, backward ---- */

#undef ARGS
#define ARGS kiln_moe_down_proj_dact_args
ACTIVATED_WIDTH(down_width)
static const kiln_dimension down_dimensions[] = {DIMENSIONS(down_width)};
static const kiln_field down_fields[] = {
    {INPUT(grad_output), .shape = {T, D}, ANY_FLOAT},
    {INPUT(down_weight), WEIGHTS(D, I), .like = AT(grad_output)},
    {INPUT(gate_up_preact), .shape = {R, H}, ANY_FLOAT},
    {OFFSETS},
    {INDICES},
    {INPUT(router_weights), .optional = true, .shape = {R}, ANY_FLOAT, .fill = KILN_FILL_POSITIVE},
    {OUTPUT(grad_preact), .shape = {R, H}, ANY_FLOAT, .like = AT(grad_output)},
    {OUTPUT(weighted_postact), .shape = {R, I}, ANY_FLOAT, .like = AT(grad_output)},
    {OUTPUT(grad_router_weights), .optional = true, .shape = {R}, ONLY(KILN_FLOAT32), .any_layout = true},
    {ACTIVATION},
};

static kiln_status run_moe_down_proj_dact(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const ARGS *args = kiln_call_args(call);
  kiln_sorted_rows rows = {call->size[R], args->expert_offsets, args->token_indices};
  kiln_moe_activation_backward_args slope;
  kiln_operation_init(&kiln_moe_activation_backward_operation, &slope.header, sizeof slope);
  slope.pre = args->gate_up_preact, slope.grad_pre = args->grad_preact, slope.weighted_postact = args->weighted_postact;
  slope.router_weights = args->router_weights, slope.grad_router_weights = args->grad_router_weights;
  slope.expert_offsets = args->expert_offsets, slope.activation = args->activation;
  slope.gate_up_layout = KILN_INTERLEAVED;
  /* G is not rounded on its way to a float32 sum. */
  int dtype = kiln_tensor_present(&args->grad_router_weights) ? KILN_FLOAT32 : args->grad_output.dtype;
  slope.grad_out = kiln_rows_scratch(job, &rows, dtype, call->size[I]);
  kiln_tensor grad_out;
  KILN_TRY(kiln_readable_matrix(job, &args->grad_output, &grad_out));
  KILN_TRY(kiln_project_tokens(job, &rows, grad_out, args->down_weight, slope.grad_out));
  return kiln_job_call(job, &kiln_moe_activation_backward_operation, &slope.header);
}

static kiln_status check_down(kiln_call *call) {
  return kiln_check_experts(call, ((const ARGS *)kiln_call_args(call))->activation);
}

static double down_flops(const kiln_call *call) { return kiln_expert_flops(call, 0, 1); }

const kiln_operation kiln_moe_down_proj_dact_operation = {
    .id = KILN_OP_MOE_DOWN_PROJ_DACT,
    .name = "moe_down_proj_dact",
    .summary = "the gradient through the experts' second projection and their activation",
    TABLES(ARGS, down_dimensions, down_fields),
    .check = check_down,
    .products = 1,
    .stepwise = true,
    .flops = down_flops,
};

KILN_PRODUCT_FAMILIES(moe_up_proj_act);
KILN_PRODUCT_FAMILIES(moe_down_proj_dact);
