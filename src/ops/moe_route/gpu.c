/* Both GPU families, forward and backward. The tuned one keeps a token's logits in registers. */
#include "base/integer.h"
#include "ops/layout.h"
#include "ops/moe_route/params.cuh"
#include "ops/moe_route/route.h"

enum { THREADS = 256, LEAST_HELD = 4, MOST_HELD = 32 };

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_moe_route_args *forward = kiln_call_args(call);
  const kiln_moe_route_backward_args *backward = kiln_call_args(call);
  bool is_backward = call->operation == &kiln_moe_route_backward_operation;
  const kiln_tensor *logits = is_backward ? &backward->router_logits : &forward->router_logits;
  const kiln_tensor *out = is_backward ? &backward->grad_router_logits : &forward->expert_ids;
  route_params params = {.logits = kiln_strided_rows(logits),
                         .weights =
                             kiln_strided_rows(is_backward ? &backward->grad_expert_weights : &forward->expert_weights),
                         .out = kiln_strided_rows(out),
                         .tokens = call->size[ROUTE_T],
                         .experts = (int)call->size[ROUTE_E],
                         .top_k = (int)call->size[ROUTE_K],
                         .normalize = is_backward ? backward->normalize : forward->normalize};
  int held = (int)kiln_max(kiln_round_up_power(kiln_ceil_div(params.experts, WARP)), LEAST_HELD);
  kiln_kernel_spec kernel = {.file = "ops/moe_route/pick.cu",
                             .entry = "moe_route",
                             .threads = THREADS,
                             .starts_early = true,
                             .defines = {{"DTYPE", logits->dtype},
                                         {"GRAD_DTYPE", is_backward ? out->dtype : ABSENT},
                                         {"HELD", kiln_job_operator(job).family->tier == KILN_TIER_TUNED ? held : 0}}};
  return kiln_job_launch(job, &kernel, kiln_looping_blocks(call, kiln_ceil_div(params.tokens, THREADS / WARP)),
                         &params);
}

static const char *declines(const kiln_call *call, const void *config) {
  (void)config;
  return call->size[ROUTE_E] <= (int64_t)MOST_HELD * WARP ? NULL : "it takes at most 1024 experts";
}

KILN_STREAMING_FAMILIES(moe_route, held, declines, run);
KILN_STREAMING_FAMILIES(moe_route_backward, held, declines, run);
