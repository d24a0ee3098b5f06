#include "ops/moe_route/route.h"
#include "ops/moe_sort/sort.h"

#include <math.h>

/* One token's routing. */
typedef struct {
  int picks[MOE_MAX_EXPERTS];
  bool picked[MOE_MAX_EXPERTS];
  double shares[MOE_MAX_EXPERTS]; /* of the softmax */
} routing;

static int64_t place(const kiln_tensor *tensor, int64_t token, int64_t column) {
  return kiln_tensor_offset(tensor, tensor->rank - 1, token) + column * kiln_tensor_step(tensor);
}

static void route(const kiln_call *call, const kiln_tensor *logits, bool normalize, int64_t token, routing *r) {
  int experts = (int)call->size[ROUTE_E];
  for (int e = 0; e < experts; e++) {
    double logit = kiln_tensor_get(logits, place(logits, token, e));
    r->shares[e] = isnan(logit) ? INFINITY : logit, r->picked[e] = false;
  }
  double largest = -INFINITY, total = 0;
  for (int k = 0; k < call->size[ROUTE_K]; k++) {
    int best = -1;
    for (int e = 0; e < experts; e++)
      if (!r->picked[e] && (best < 0 || r->shares[e] > r->shares[best])) best = e;
    r->picks[k] = best, r->picked[best] = true;
  }
  for (int e = 0; e < experts; e++) largest = fmax(largest, r->shares[e]);
  for (int e = 0; e < experts; e++) {
    r->shares[e] = r->picked[e] || !normalize ? exp(r->shares[e] - largest) : 0;
    total += r->shares[e];
  }
  for (int e = 0; e < experts; e++) r->shares[e] /= total;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  const kiln_moe_route_args *args = kiln_call_args(call);
  routing r = {0};
  for (int64_t token = 0; token < call->size[ROUTE_T]; token++) {
    route(call, &args->router_logits, args->normalize, token, &r);
    for (int k = 0; k < call->size[ROUTE_K]; k++) {
      kiln_tensor_set(&args->expert_ids, place(&args->expert_ids, token, k), r.picks[k]);
      kiln_tensor_set(&args->expert_weights, place(&args->expert_weights, token, k), r.shares[r.picks[k]]);
    }
  }
  return KILN_OK;
}

static kiln_status run_backward(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  const kiln_moe_route_backward_args *args = kiln_call_args(call);
  const kiln_tensor *given = &args->grad_expert_weights, *out = &args->grad_router_logits;
  routing r = {0};
  for (int64_t token = 0; token < call->size[ROUTE_T]; token++) {
    route(call, &args->router_logits, args->normalize, token, &r);
    double mean = 0;
    for (int k = 0; k < call->size[ROUTE_K]; k++)
      mean += r.shares[r.picks[k]] * kiln_tensor_get(given, place(given, token, k));
    for (int e = 0; e < call->size[ROUTE_E]; e++)
      kiln_tensor_set(out, place(out, token, e), args->normalize ? 0 : -r.shares[e] * mean);
    for (int k = 0; k < call->size[ROUTE_K]; k++) {
      double excess = kiln_tensor_get(given, place(given, token, k)) - mean;
      kiln_tensor_set(out, place(out, token, r.picks[k]), r.shares[r.picks[k]] * excess);
    }
  }
  return KILN_OK;
}

const kiln_family kiln_moe_route_cpu = {
    .name = "moe_route_cpu", .operation = &kiln_moe_route_operation, .tier = KILN_TIER_CPU, .run = run};

const kiln_family kiln_moe_route_backward_cpu = {.name = "moe_route_backward_cpu",
                                                 .operation = &kiln_moe_route_backward_operation,
                                                 .tier = KILN_TIER_CPU,
                                                 .run = run_backward};
