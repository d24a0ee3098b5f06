/* Both GPU families. The tuned one moves whole vectors. */
#include "base/integer.h"
#include "ops/layout.h"
#include "ops/moe_combine/combine.h"
#include "ops/moe_combine/params.cuh"

enum { THREADS = 256, VECTOR = 8 };

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_moe_combine_args *args = kiln_call_args(call);
  int vector = kiln_job_operator(job).family->tier == KILN_TIER_TUNED ? VECTOR : 1;
  combine_params params = {.x = args->x.data,
                           .weights = args->router_weights.data,
                           .row_count = call->size[COMBINE_R],
                           .columns = call->size[COMBINE_N],
                           .pitch = args->x.strides[0],
                           .step = args->x.strides[1],
                           .weight_step = args->router_weights.strides[0],
                           .rows = kiln_strided_rows(&args->rows),
                           .out = kiln_strided_rows(&args->out),
                           .tokens = call->size[COMBINE_T],
                           .strips = kiln_ceil_div(call->size[COMBINE_N], (int64_t)WARP * vector),
                           .top_k = call->size[COMBINE_R] ? call->size[COMBINE_K] : 0};
  kiln_kernel_spec kernel = {.file = "ops/moe_combine/combine.cu",
                             .entry = "moe_combine",
                             .threads = THREADS,
                             .blocks_per_sm = 4,
                             .starts_early = true,
                             .defines = {{"DTYPE", args->x.dtype},
                                         {"OUT_DTYPE", args->out.dtype},
                                         {"VECTOR", vector},
                                         {"WEIGHTED", kiln_tensor_present(&args->router_weights)}}};
  int64_t blocks = kiln_ceil_div(params.tokens * params.strips, THREADS / WARP);
  return kiln_job_launch(job, &kernel, kiln_looping_blocks(call, blocks), &params);
}

static const char *declines(const kiln_call *call, const void *config) {
  (void)config;
  const kiln_moe_combine_args *args = kiln_call_args(call);
  if (kiln_widest_vector(&args->x, VECTOR) == VECTOR && kiln_widest_vector(&args->out, VECTOR) == VECTOR) return NULL;
  return "it needs rows of whole, aligned vectors";
}

KILN_STREAMING_FAMILIES(moe_combine, vector, declines, run);
