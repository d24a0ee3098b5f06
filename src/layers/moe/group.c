/* The layers whose rows are sorted already, and come with each expert's count. */
#include "layers/moe/experts.h"
#include "layers/moe/table.h"
#include "layers/tokens.h"
#include "ops/moe_sort/sort.h"

static double make_count(const int64_t *size, int64_t index, kiln_random *random) {
  return kiln_make_offset(size, index + 1, random) - kiln_make_offset(size, index, random);
}

#define COUNTS INPUT(counts), .shape = {E}, INTEGERS, .make = make_count

static kiln_status count_rows(kiln_job *job, const kiln_call *call, kiln_tensor counts, kiln_sorted_rows *rows) {
  *rows = (kiln_sorted_rows){call->size[R], kiln_job_scratch(job, KILN_INT32, 1, (int64_t[]){call->size[E] + 1})};
  kiln_moe_offsets_args args;
  kiln_operation_init(&kiln_moe_offsets_operation, &args.header, sizeof args);
  args.counts = counts, args.expert_offsets = rows->offsets;
  return kiln_job_call(job, &kiln_moe_offsets_operation, &args.header);
}

/* ---- One projection ---- */

static const kiln_dimension gemm_dimensions[] = {GIVEN_ROWS, SIZES};

#define ARGS kiln_group_gemm_args
static const kiln_field gemm_fields[] = {
    {INPUT(x), .shape = {R, D}, ANY_FLOAT},
    {INPUT(weights), WEIGHTS(H, D), .like = AT(x)},
    {COUNTS},
    {OUTPUT(out), .shape = {R, H}, ANY_FLOAT, .like = AT(x)},
};

static kiln_status run_group_gemm(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const ARGS *args = kiln_call_args(call);
  kiln_sorted_rows rows;
  kiln_tensor x;
  KILN_TRY(count_rows(job, call, args->counts, &rows));
  KILN_TRY(kiln_readable_matrix(job, &args->x, &x));
  return kiln_project(job, &rows, x, kiln_each_transposed(args->weights), args->out);
}

static kiln_status check_gemm(kiln_call *call) { return kiln_check_experts(call, KILN_NO_ACTIVATION); }
static double gemm_flops(const kiln_call *call) { return kiln_expert_flops(call, 1, 0); }

const kiln_operation kiln_group_gemm_operation = {
    .id = KILN_OP_GROUP_GEMM,
    .name = "group_gemm",
    .summary = "a linear layer for each expert's rows",
    TABLES(ARGS, gemm_dimensions, gemm_fields),
    .check = check_gemm,
    .products = 1,
    .stepwise = true,
    .flops = gemm_flops,
};

#undef ARGS
#define ARGS kiln_group_gemm_backward_args
static const kiln_field gemm_backward_fields[] = {
    {INPUT(x), .shape = {R, D}, ANY_FLOAT},
    {INPUT(weights), WEIGHTS(H, D), .like = AT(x)},
    {COUNTS},
    {INPUT(grad_out), .shape = {R, H}, .like = AT(x)},
    {GRADIENT(x), .shape = {R, D}},
    {GRADIENT(weights), .shape = {E, H, D}},
};

static kiln_status run_group_gemm_backward(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const ARGS *args = kiln_call_args(call);
  kiln_sorted_rows rows;
  kiln_tensor x, grad_out;
  KILN_TRY(count_rows(job, call, args->counts, &rows));
  KILN_TRY(kiln_readable_matrix(job, &args->x, &x));
  KILN_TRY(kiln_readable_matrix(job, &args->grad_out, &grad_out));
  KILN_TRY(kiln_project_across(job, &rows, grad_out, x, args->grad_weights));
  return kiln_project(job, &rows, grad_out, args->weights, args->grad_x);
}

static double gemm_backward_flops(const kiln_call *call) {
  const ARGS *args = kiln_call_args(call);
  return kiln_expert_flops(call, kiln_tensor_present(&args->grad_x) + kiln_tensor_present(&args->grad_weights), 0);
}

static const char *const gemm_backward_variants[] = {"grad_x=dense grad_weights=dense", "grad_x=dense", NULL};

const kiln_operation kiln_group_gemm_backward_operation = {
    .id = KILN_OP_GROUP_GEMM_BACKWARD,
    .name = "group_gemm_backward",
    .summary = "the gradients of group_gemm",
    TABLES(ARGS, gemm_dimensions, gemm_backward_fields),
    .variants = gemm_backward_variants,
    .check = check_gemm,
    .products = 1,
    .stepwise = true,
    .flops = gemm_backward_flops,
};

/* ---- Both projections ---- */

#undef ARGS
#define ARGS kiln_group_mlp_args
ACTIVATED_WIDTH(width)
static const kiln_dimension mlp_dimensions[] = {GIVEN_ROWS, SIZES, [I] = {"I", .derive = width}};
static const kiln_field mlp_fields[] = {
    {INPUT(x), .shape = {R, D}, ANY_FLOAT},
    {GATE_UP_WEIGHT},
    {DOWN_WEIGHT},
    {COUNTS},
    {OUTPUT(out), .shape = {R, D}, ANY_FLOAT, .like = AT(x)},
    {KEPT(pre), PRE},
    {ACTIVATION},
};

static kiln_status run_group_mlp(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const ARGS *args = kiln_call_args(call);
  kiln_sorted_rows rows;
  KILN_TRY(count_rows(job, call, args->counts, &rows));
  kiln_experts experts = {args->gate_up_weight, args->down_weight, args->activation};
  return kiln_experts_forward(job, &rows, &experts, args->x, args->pre, args->out);
}

static kiln_status check_mlp(kiln_call *call) {
  return kiln_check_experts(call, ((const ARGS *)kiln_call_args(call))->activation);
}

const kiln_operation kiln_group_mlp_operation = {
    .id = KILN_OP_GROUP_MLP,
    .name = "group_mlp",
    .summary = "an MLP for each expert's rows",
    TABLES(ARGS, mlp_dimensions, mlp_fields),
    .check = check_mlp,
    .products = 2,
    .stepwise = true,
    .flops = kiln_forward_flops,
};

#undef ARGS
#define ARGS kiln_group_mlp_backward_args
ACTIVATED_WIDTH(backward_width)
static const kiln_dimension mlp_backward_dimensions[] = {GIVEN_ROWS, SIZES, [I] = {"I", .derive = backward_width}};
static const kiln_field mlp_backward_fields[] = {
    {INPUT(x), .shape = {R, D}, ANY_FLOAT},
    {GATE_UP_WEIGHT},
    {DOWN_WEIGHT},
    {COUNTS},
    {INPUT(pre), PRE},
    {INPUT(grad_out), .shape = {R, D}, .like = AT(x)},
    {GRADIENT(x), .shape = {R, D}},
    {GRADIENT(gate_up_weight), .shape = {E, H, D}},
    {GRADIENT(down_weight), .shape = {E, D, I}},
    {ACTIVATION},
};

static kiln_status run_group_mlp_backward(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const ARGS *args = kiln_call_args(call);
  kiln_sorted_rows rows;
  KILN_TRY(count_rows(job, call, args->counts, &rows));
  kiln_experts experts = {args->gate_up_weight, args->down_weight, args->activation};
  kiln_experts_gradients pass = {
      args->x, args->grad_out, args->pre, args->grad_gate_up_weight, args->grad_down_weight, args->grad_x};
  return kiln_experts_backward(job, &rows, &experts, &pass);
}

static kiln_status check_mlp_backward(kiln_call *call) {
  return kiln_check_experts(call, ((const ARGS *)kiln_call_args(call))->activation);
}

static double mlp_backward_flops(const kiln_call *call) {
  const ARGS *args = kiln_call_args(call);
  return kiln_backward_flops(call, &args->grad_x, &args->grad_gate_up_weight, &args->grad_down_weight);
}

static const char *const mlp_backward_variants[] = {"grad_x=dense grad_gate_up_weight=dense grad_down_weight=dense",
                                                    "grad_x=dense", NULL};

const kiln_operation kiln_group_mlp_backward_operation = {
    .id = KILN_OP_GROUP_MLP_BACKWARD,
    .name = "group_mlp_backward",
    .summary = "the gradients of group_mlp",
    TABLES(ARGS, mlp_backward_dimensions, mlp_backward_fields),
    .variants = mlp_backward_variants,
    .check = check_mlp_backward,
    .products = 2,
    .stepwise = true,
    .flops = mlp_backward_flops,
};

KILN_PRODUCT_FAMILIES(group_gemm);
KILN_PRODUCT_FAMILIES(group_gemm_backward);
KILN_PRODUCT_FAMILIES(group_mlp);
KILN_PRODUCT_FAMILIES(group_mlp_backward);
