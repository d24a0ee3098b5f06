/* Softmax routing, and then moe_experts. */
#include "layers/moe/table.h"
#include "layers/tokens.h"
#include "ops/moe_route/route.h"
#include "ops/moe_sort/sort.h"

static int64_t top_k_of(const kiln_header *args, const int64_t *size) {
  return kiln_min(kiln_max(((const kiln_moe_args *)args)->top_k, 0), size[E]);
}

static int64_t routed_rows(const kiln_header *args, const int64_t *size) {
  return kiln_routed_rows(size[T], top_k_of(args, size));
}

#define LOGITS INPUT(router_logits), TOKENS(E), ANY_FLOAT, .any_layout = true
#define NORMALIZE SCALAR(normalize, FLAG), .initial = 1

#define ARGS kiln_moe_args
ACTIVATED_WIDTH(width)
static const kiln_dimension dimensions[] = {ROUTED_SIZES(routed_rows, width), [K] = {"K", .derive = top_k_of}};
static const kiln_field fields[] = {
    {INPUT(x), TOKENS(D), ANY_FLOAT},
    {LOGITS},
    {GATE_UP_WEIGHT},
    {DOWN_WEIGHT},
    {OUTPUT(out), TOKENS(D), ANY_FLOAT, .like = AT(x)},
    KEPT_OUTPUTS,
    {SCALAR(top_k, INTEGER), .initial = 1},
    {NORMALIZE},
    {ACTIVATION},
};

#undef ARGS
#define ARGS kiln_moe_backward_args
ACTIVATED_WIDTH(backward_width)
static const kiln_dimension backward_dimensions[] = {ROUTED_SIZES(kiln_pair_count, backward_width), GIVEN_TOP_K};
static const kiln_field backward_fields[] = {
    {INPUT(x), TOKENS(D), ANY_FLOAT},
    {LOGITS},
    {GATE_UP_WEIGHT},
    {DOWN_WEIGHT},
    KEPT_INPUTS,
    {INPUT(grad_out), TOKENS(D), .like = AT(x)},
    {GRADIENT(x), TOKENS(D)},
    {GRADIENT(router_logits), TOKENS(E), .any_layout = true},
    {GRADIENT(gate_up_weight), .shape = {E, H, D}},
    {GRADIENT(down_weight), .shape = {E, D, I}},
    {NORMALIZE},
    {ACTIVATION},
};

static kiln_status check(kiln_call *call) {
  const kiln_moe_args *args = kiln_call_args(call);
  KILN_TRY(kiln_check_top_k(args->top_k, call->size[E]));
  return kiln_check_experts(call, args->activation);
}

static kiln_status check_backward(kiln_call *call) {
  const ARGS *args = kiln_call_args(call);
  KILN_TRY(kiln_check_top_k(call->size[K], call->size[E]));
  return kiln_check_experts(call, args->activation);
}

static double backward_flops(const kiln_call *call) {
  const ARGS *args = kiln_call_args(call);
  return kiln_backward_flops(call, &args->grad_x, &args->grad_gate_up_weight, &args->grad_down_weight);
}

const kiln_operation kiln_moe_operation = {
    .id = KILN_OP_MOE,
    .name = "moe",
    .summary = "a mixture of experts with softmax routing",
    TABLES(kiln_moe_args, dimensions, fields),
    .check = check,
    .products = 2,
    .stepwise = true,
    .flops = kiln_forward_flops,
};

static const char *const backward_variants[] = {
    "grad_x=dense grad_router_logits=dense grad_gate_up_weight=dense grad_down_weight=dense", "grad_x=dense", NULL};

const kiln_operation kiln_moe_backward_operation = {
    .id = KILN_OP_MOE_BACKWARD,
    .name = "moe_backward",
    .summary = "the gradients of moe",
    TABLES(kiln_moe_backward_args, backward_dimensions, backward_fields),
    .variants = backward_variants,
    .check = check_backward,
    .products = 2,
    .stepwise = true,
    .flops = backward_flops,
};

/* ---- Steps ---- */

/* Gives a child call the fields that both structs name alike. */
#define SHARE_LAYER(child, args)                                                                                     \
  (child).x = (args)->x, (child).gate_up_weight = (args)->gate_up_weight, (child).down_weight = (args)->down_weight, \
  (child).pre = (args)->pre, (child).rows = (args)->rows, (child).expert_offsets = (args)->expert_offsets,           \
  (child).token_indices = (args)->token_indices, (child).router_weights = (args)->router_weights,                    \
  (child).activation = (args)->activation

static kiln_status run_moe(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_moe_args *args = kiln_call_args(call);
  kiln_moe_route_args router;
  kiln_operation_init(&kiln_moe_route_operation, &router.header, sizeof router);
  router.router_logits = args->router_logits, router.top_k = args->top_k, router.normalize = args->normalize;
  kiln_tensor pairs = kiln_tensor_slice(args->router_logits, args->router_logits.rank - 1, 0, args->top_k);
  router.expert_ids = kiln_job_scratch(job, KILN_INT32, pairs.rank, pairs.shape);
  router.expert_weights = kiln_job_scratch(job, KILN_FLOAT32, pairs.rank, pairs.shape);
  KILN_TRY(kiln_job_call(job, &kiln_moe_route_operation, &router.header));

  kiln_moe_experts_args experts;
  kiln_operation_init(&kiln_moe_experts_operation, &experts.header, sizeof experts);
  SHARE_LAYER(experts, args);
  experts.expert_ids = router.expert_ids, experts.expert_weights = router.expert_weights, experts.out = args->out;
  return kiln_job_call(job, &kiln_moe_experts_operation, &experts.header);
}

static kiln_status run_moe_backward(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const ARGS *args = kiln_call_args(call);
  kiln_moe_experts_backward_args experts;
  kiln_operation_init(&kiln_moe_experts_backward_operation, &experts.header, sizeof experts);
  SHARE_LAYER(experts, args);
  experts.grad_out = args->grad_out, experts.grad_x = args->grad_x;
  experts.grad_gate_up_weight = args->grad_gate_up_weight, experts.grad_down_weight = args->grad_down_weight;
  bool for_logits = kiln_tensor_present(&args->grad_router_logits);
  if (for_logits) experts.grad_expert_weights = kiln_job_scratch(job, KILN_FLOAT32, args->rows.rank, args->rows.shape);
  KILN_TRY(kiln_job_call(job, &kiln_moe_experts_backward_operation, &experts.header));
  if (!for_logits) return KILN_OK;

  kiln_moe_route_backward_args router;
  kiln_operation_init(&kiln_moe_route_backward_operation, &router.header, sizeof router);
  router.router_logits = args->router_logits, router.normalize = args->normalize;
  router.grad_expert_weights = experts.grad_expert_weights, router.grad_router_logits = args->grad_router_logits;
  return kiln_job_call(job, &kiln_moe_route_backward_operation, &router.header);
}

KILN_PRODUCT_FAMILIES(moe);
KILN_PRODUCT_FAMILIES(moe_backward);
