/* The experts under a caller's routing: sort, both projections, combine. */
#include "layers/moe/experts.h"
#include "layers/moe/table.h"
#include "layers/tokens.h"
#include "ops/moe_combine/combine.h"
#include "ops/moe_sort/sort.h"

static double make_id(const int64_t *size, int64_t index, kiln_random *random) {
  (void)index;
  return kiln_make_expert_id(size[E], random);
}

#define ARGS kiln_moe_experts_args
ACTIVATED_WIDTH(width)
static const kiln_dimension dimensions[] = {ROUTED_SIZES(kiln_pair_count, width), GIVEN_TOP_K};
static const kiln_field fields[] = {
    {INPUT(x), TOKENS(D), ANY_FLOAT},
    {INPUT(expert_ids), TOKENS(K), INTEGERS, .make = make_id},
    {INPUT(expert_weights), TOKENS(K), ANY_FLOAT, .any_layout = true, .fill = KILN_FILL_WEIGHT, .fill_by = K},
    {GATE_UP_WEIGHT},
    {DOWN_WEIGHT},
    {OUTPUT(out), TOKENS(D), ANY_FLOAT, .like = AT(x)},
    KEPT_OUTPUTS,
    {ACTIVATION},
};

#undef ARGS
#define ARGS kiln_moe_experts_backward_args
ACTIVATED_WIDTH(backward_width)
static const kiln_dimension backward_dimensions[] = {ROUTED_SIZES(kiln_pair_count, backward_width), GIVEN_TOP_K};
static const kiln_field backward_fields[] = {
    {INPUT(x), TOKENS(D), ANY_FLOAT},
    {GATE_UP_WEIGHT},
    {DOWN_WEIGHT},
    KEPT_INPUTS,
    {INPUT(grad_out), TOKENS(D), .like = AT(x)},
    {GRADIENT(x), TOKENS(D)},
    {OUTPUT(grad_expert_weights), .optional = true, TOKENS(K), ANY_FLOAT, .like = AT(router_weights),
     .any_layout = true},
    {GRADIENT(gate_up_weight), .shape = {E, H, D}},
    {GRADIENT(down_weight), .shape = {E, D, I}},
    {ACTIVATION},
};

static kiln_status check(kiln_call *call) {
  return kiln_check_experts(call, ((const kiln_moe_experts_args *)kiln_call_args(call))->activation);
}

static kiln_status check_backward(kiln_call *call) {
  return kiln_check_experts(call, ((const ARGS *)kiln_call_args(call))->activation);
}

static double backward_flops(const kiln_call *call) {
  const ARGS *args = kiln_call_args(call);
  return kiln_backward_flops(call, &args->grad_x, &args->grad_gate_up_weight, &args->grad_down_weight);
}

const kiln_operation kiln_moe_experts_operation = {
    .id = KILN_OP_MOE_EXPERTS,
    .name = "moe_experts",
    .summary = "the weighted sum of each token's experts",
    TABLES(kiln_moe_experts_args, dimensions, fields),
    .check = check,
    .products = 2,
    .stepwise = true,
    .flops = kiln_forward_flops,
};

static const char *const backward_variants[] = {
    "grad_x=dense grad_expert_weights=dense grad_gate_up_weight=dense grad_down_weight=dense", "grad_x=dense", NULL};

const kiln_operation kiln_moe_experts_backward_operation = {
    .id = KILN_OP_MOE_EXPERTS_BACKWARD,
    .name = "moe_experts_backward",
    .summary = "the gradients of moe_experts",
    TABLES(kiln_moe_experts_backward_args, backward_dimensions, backward_fields),
    .variants = backward_variants,
    .check = check_backward,
    .products = 2,
    .stepwise = true,
    .flops = backward_flops,
};

/* ---- Steps ---- */

/* The caller's tensor, or else scratch memory. */
static kiln_tensor kept(kiln_job *job, kiln_tensor given, kiln_dtype dtype, int rank, const int64_t *shape) {
  return kiln_tensor_present(&given) ? given : kiln_job_scratch(job, dtype, rank, shape);
}

static kiln_status run_moe_experts(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_moe_experts_args *args = kiln_call_args(call);
  kiln_moe_sort_args sort;
  kiln_operation_init(&kiln_moe_sort_operation, &sort.header, sizeof sort);
  sort.expert_ids = args->expert_ids, sort.expert_weights = args->expert_weights, sort.experts = call->size[E];
  sort.rows = kept(job, args->rows, KILN_INT32, args->expert_ids.rank, args->expert_ids.shape);
  sort.expert_offsets = kept(job, args->expert_offsets, KILN_INT32, 1, &call->size[BOUNDS]);
  sort.token_indices = kept(job, args->token_indices, KILN_INT32, 1, &call->size[R]);
  sort.router_weights = kept(job, args->router_weights, KILN_FLOAT32, 1, &call->size[R]);
  KILN_TRY(kiln_job_call(job, &kiln_moe_sort_operation, &sort.header));

  kiln_sorted_rows rows = {call->size[R], sort.expert_offsets, sort.token_indices, sort.router_weights};
  kiln_experts experts = {args->gate_up_weight, args->down_weight, args->activation};
  kiln_tensor results = kiln_rows_scratch(job, &rows, args->x.dtype, call->size[D]);
  KILN_TRY(kiln_experts_forward(job, &rows, &experts, args->x, args->pre, results));
  return kiln_job_combine(job, results, sort.rows, rows.weights, args->out);
}

static kiln_status run_moe_experts_backward(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const ARGS *args = kiln_call_args(call);
  kiln_sorted_rows rows = {call->size[R], args->expert_offsets, args->token_indices, args->router_weights};
  kiln_experts experts = {args->gate_up_weight, args->down_weight, args->activation};
  kiln_experts_gradients pass = {args->x, args->grad_out, args->pre, args->grad_gate_up_weight, args->grad_down_weight};
  bool for_x = kiln_tensor_present(&args->grad_x), for_weights = kiln_tensor_present(&args->grad_expert_weights);
  if (for_x) pass.grad_rows = kiln_rows_scratch(job, &rows, args->x.dtype, call->size[D]);
  if (for_weights) pass.grad_weights = kiln_job_scratch(job, KILN_FLOAT32, 1, &rows.count);
  KILN_TRY(kiln_experts_backward(job, &rows, &experts, &pass));
  if (for_x) KILN_TRY(kiln_job_combine(job, pass.grad_rows, args->rows, (kiln_tensor){0}, args->grad_x));
  if (!for_weights) return KILN_OK;

  kiln_moe_unsort_args back;
  kiln_operation_init(&kiln_moe_unsort_operation, &back.header, sizeof back);
  back.values = pass.grad_weights, back.rows = args->rows, back.out = args->grad_expert_weights;
  return kiln_job_call(job, &kiln_moe_unsort_operation, &back.header);
}

KILN_PRODUCT_FAMILIES(moe_experts);
KILN_PRODUCT_FAMILIES(moe_experts_backward);
