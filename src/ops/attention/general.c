#include "base/integer.h"
#include "ops/attention/launch.h"
#include "ops/layout.h"

enum { QUERIES = ATTENTION_GENERAL_QUERIES, KEYS = ATTENTION_GENERAL_KEYS };

static int64_t tile(const void *config, int dimension) {
  (void)config;
  return dimension == ATTENTION_S ? QUERIES : dimension == ATTENTION_T ? KEYS : dimension == ATTENTION_D ? WARP : 0;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_attention_args *args = kiln_call_args(call);
  attention_general_params params = {.q = kiln_attention_tensor(args->q),
                                     .k = kiln_attention_tensor(args->k),
                                     .v = kiln_attention_tensor(args->v),
                                     .out = kiln_attention_tensor(args->out),
                                     .mask = kiln_attention_tensor(args->mask),
                                     .lse = kiln_attention_tensor(kiln_tensor_transpose(args->lse, 1, 2)),
                                     .batches = call->size[ATTENTION_B],
                                     .queries = call->size[ATTENTION_S],
                                     .keys = call->size[ATTENTION_T],
                                     .heads = call->size[ATTENTION_H],
                                     .group = call->size[ATTENTION_H] / call->size[ATTENTION_G],
                                     .scale = (float)args->scale};
  int head = (int)call->size[ATTENTION_D];
  kiln_kernel_spec kernel = {.file = "ops/attention/general.cu",
                             .entry = "attention_general",
                             .threads = 128,
                             .blocks_per_sm = 2,
                             .shared_bytes = ((QUERIES + KEYS) * (head | 1) + QUERIES * KEYS) * (int)sizeof(float),
                             .starts_early = true,
                             .defines = {{"HEAD", head},
                                         {"DTYPE", args->q.dtype},
                                         {"OUT_DTYPE", args->out.dtype},
                                         {"CAUSAL", args->causal},
                                         {"MASKED", kiln_tensor_present(&args->mask)},
                                         {"WITH_LSE", kiln_tensor_present(&args->lse)}}};
  int64_t items = params.batches * params.heads * kiln_ceil_div(params.queries, QUERIES);
  return kiln_job_launch(job, &kernel, kiln_looping_blocks(call, items), &params);
}

const kiln_family kiln_attention_general = {.name = "attention_general",
                                            .operation = &kiln_attention_operation,
                                            .tier = KILN_TIER_GENERAL,
                                            .tile = tile,
                                            .run = run};
