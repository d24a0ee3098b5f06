#include "ops/attention_backward/backward.h"
#include "ops/layout.h"

enum { OWNED = BACKWARD_GENERAL_ROWS };

static int64_t tile(const void *config, int dimension) {
  (void)config;
  return dimension == ATTENTION_S || dimension == ATTENTION_T ? WARP : 0;
}

static kiln_status launch(kiln_job *job, const kiln_call *call, const backward_general_params *params, bool owns_keys) {
  const attention_problem *p = &params->problem;
  int floats = (2 * OWNED + WARP) * (p->head_size | 1) + 2 * OWNED * WARP;
  kiln_kernel_spec kernel = {.file = "ops/attention_backward/general.cu",
                             .entry = "attention_backward_general",
                             .threads = 128,
                             .blocks_per_sm = 2,
                             .shared_bytes = floats * (int)sizeof(float),
                             .starts_early = true,
                             .defines = {{"HEAD", p->head_size}, {"DTYPE", p->q.dtype}, {"OWNS_KEYS", owns_keys}}};
  int64_t slots = kiln_attention_slots(p, owns_keys ? p->keys : p->queries, OWNED);
  int64_t items = p->batches * (owns_keys ? p->key_heads : p->heads) * slots;
  return kiln_job_launch(job, &kernel, kiln_looping_blocks(call, items), params);
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_attention_backward_args *args = kiln_call_args(call);
  backward_general_params params = {.problem = kiln_attention_backward_problem(call),
                                    .grad = kiln_attention_gradients(call),
                                    .deltas =
                                        kiln_attention_tensor(kiln_job_scratch(job, KILN_FLOAT32, 3, args->q.shape))};
  KILN_TRY(launch(job, call, &params, false));
  return launch(job, call, &params, true);
}

const kiln_family kiln_attention_backward_general = {.name = "attention_backward_general",
                                                     .operation = &kiln_attention_backward_operation,
                                                     .tier = KILN_TIER_GENERAL,
                                                     .tile = tile,
                                                     .run = run};
