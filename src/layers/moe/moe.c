/* Softmax routing, and then moe_experts. The backward pass routes again, which always finds the same experts. */
#include "layers/moe/table.h"
#include "layers/tokens.h"
#include "ops/moe_route/route.h"
#include "ops/moe_sort/sort.h"

#define DIMENSIONS(rows, width)                                                           \
  SIZES, [R] = {"R", .run_time = true, .derive = (rows)}, [I] = {"I", .derive = (width)}, \
         [T] = {"T", .example = 8192, .run_time = true}
#define ROUTED_ROWS(name)                                                                          \
  static int64_t name(const kiln_header *args, const int64_t *size) {                              \
    return kiln_routed_rows(size[T], kiln_min(kiln_max(((const ARGS *)args)->top_k, 0), size[E])); \
  }
#define LOGITS INPUT(router_logits), TOKENS(E), ANY_FLOAT, .any_layout = true
#define TOP_K SCALAR(top_k, INTEGER), .initial = 1
#define NORMALIZE SCALAR(normalize, FLAG), .initial = 1

#define ARGS kiln_moe_args
ROUTED_ROWS(rows)
ACTIVATED_WIDTH(width)
static const kiln_dimension dimensions[] = {DIMENSIONS(rows, width)};
static const kiln_field fields[] = {
    {INPUT(x), TOKENS(D), ANY_FLOAT},
    {LOGITS},
    {GATE_UP_WEIGHT},
    {DOWN_WEIGHT},
    {OUTPUT(out), TOKENS(D), ANY_FLOAT, .like = AT(x)},
    {OUTPUT(pre), .optional = true, PRE},
    {TOP_K},
    {NORMALIZE},
    {ACTIVATION},
};

#undef ARGS
#define ARGS kiln_moe_backward_args
ROUTED_ROWS(backward_rows)
ACTIVATED_WIDTH(backward_width)
static const kiln_dimension backward_dimensions[] = {DIMENSIONS(backward_rows, backward_width)};
static const kiln_field backward_fields[] = {
    {INPUT(x), TOKENS(D), ANY_FLOAT},
    {LOGITS},
    {GATE_UP_WEIGHT},
    {DOWN_WEIGHT},
    {INPUT(pre), PRE},
    {INPUT(grad_out), TOKENS(D), .like = AT(x)},
    {GRADIENT(x), TOKENS(D)},
    {GRADIENT(router_logits), TOKENS(E), .any_layout = true},
    {GRADIENT(gate_up_weight), .shape = {E, H, D}},
    {GRADIENT(down_weight), .shape = {E, D, I}},
    {TOP_K},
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
  KILN_TRY(kiln_check_top_k(args->top_k, call->size[E]));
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

/* Leaves the ids and weights in scratch memory. */
static kiln_status route(kiln_job *job, kiln_tensor logits, int64_t top_k, int32_t normalize, kiln_tensor *ids,
                         kiln_tensor *weights) {
  kiln_moe_route_args args;
  kiln_operation_init(&kiln_moe_route_operation, &args.header, sizeof args);
  args.router_logits = logits, args.top_k = top_k, args.normalize = normalize;
  logits.shape[logits.rank - 1] = top_k;
  *ids = args.expert_ids = kiln_job_scratch(job, KILN_INT32, logits.rank, logits.shape);
  *weights = args.expert_weights = kiln_job_scratch(job, KILN_FLOAT32, logits.rank, logits.shape);
  return kiln_job_call(job, &kiln_moe_route_operation, &args.header);
}

static kiln_status run_moe(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_moe_args *args = kiln_call_args(call);
  kiln_moe_experts_args experts;
  kiln_operation_init(&kiln_moe_experts_operation, &experts.header, sizeof experts);
  KILN_TRY(route(job, args->router_logits, args->top_k, args->normalize, &experts.expert_ids, &experts.expert_weights));
  experts.x = args->x, experts.gate_up_weight = args->gate_up_weight, experts.down_weight = args->down_weight;
  experts.out = args->out, experts.pre = args->pre, experts.activation = args->activation;
  return kiln_job_call(job, &kiln_moe_experts_operation, &experts.header);
}

static kiln_status run_moe_backward(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const ARGS *args = kiln_call_args(call);
  kiln_moe_experts_backward_args experts;
  kiln_operation_init(&kiln_moe_experts_backward_operation, &experts.header, sizeof experts);
  KILN_TRY(route(job, args->router_logits, args->top_k, args->normalize, &experts.expert_ids, &experts.expert_weights));
  experts.x = args->x, experts.gate_up_weight = args->gate_up_weight, experts.down_weight = args->down_weight;
  experts.pre = args->pre, experts.activation = args->activation;
  experts.grad_out = args->grad_out, experts.grad_x = args->grad_x;
  experts.grad_gate_up_weight = args->grad_gate_up_weight, experts.grad_down_weight = args->grad_down_weight;
  bool for_logits = kiln_tensor_present(&args->grad_router_logits);
  if (for_logits)
    experts.grad_expert_weights =
        kiln_job_scratch(job, KILN_FLOAT32, experts.expert_ids.rank, experts.expert_ids.shape);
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
