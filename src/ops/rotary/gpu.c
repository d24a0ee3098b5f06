#include "base/integer.h"
#include "ops/layout.h"
#include "ops/rotary/params.cuh"
#include "ops/rotary/rotary.h"

enum { THREADS = 256 };

static rotary_heads heads_of(const kiln_tensor *tensor) {
  int head_axis = tensor->rank - 2;
  return (rotary_heads){tensor->data, tensor->strides[head_axis], kiln_tensor_step(tensor),
                        kiln_strided(tensor, head_axis)};
}

static rotary_table table_of(const kiln_tensor *tensor) {
  return (rotary_table){tensor->data, tensor->strides[0], tensor->strides[1]};
}

static kiln_status launch(kiln_job *job, const kiln_call *call, int vector, int heads_each) {
  const kiln_rotary_args *args = kiln_call_args(call);
  const int64_t *size = call->size;
  rotary_params params = {.tokens = size[ROTARY_B] * size[ROTARY_S],
                          .length = size[ROTARY_S],
                          .table_rows = size[ROTARY_P],
                          .direction = call->operation == &kiln_rotary_operation ? 1 : -1,
                          .cos = table_of(&args->cos),
                          .sin = table_of(&args->sin),
                          .positions = args->positions.data,
                          .x = heads_of(&args->x),
                          .out = heads_of(&args->out),
                          .positions_layout = kiln_strided(&args->positions, args->positions.rank)};
  kiln_kernel_spec kernel = {.file = "ops/rotary/turn.cu",
                             .entry = "rotary_turn",
                             .threads = THREADS,
                             .blocks_per_sm = 4,
                             .starts_early = true,
                             .defines = {{"X_DTYPE", args->x.dtype},
                                         {"TABLE_DTYPE", args->cos.dtype},
                                         {"POSITIONS_DTYPE", args->positions.dtype},
                                         {"OUT_DTYPE", args->out.dtype},
                                         {"HEADS", (int)size[ROTARY_H]},
                                         {"HEAD_SIZE", (int)size[ROTARY_D]},
                                         {"PAIRS", (int)size[ROTARY_F]},
                                         {"INTERLEAVED", args->interleaved},
                                         {"VECTOR", vector},
                                         {"HEADS_EACH", heads_each}}};
  int64_t tasks =
      params.tokens * kiln_ceil_div(size[ROTARY_H], heads_each) * kiln_ceil_div(size[ROTARY_D], 2LL * vector);
  return kiln_job_launch(job, &kernel, kiln_ceil_div(tasks, THREADS), &params);
}

/* A thread takes one vector of pairs. With these, heads have a few such threads, and then some that only copy. */
static int64_t tile(const void *config, int dimension) {
  (void)config;
  return dimension == ROTARY_F ? 16 : dimension == ROTARY_D ? 48 : 0;
}

static kiln_status run_general(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  return launch(job, call, 1, 1);
}

/* Where sizes or alignments narrow its vectors, a thread takes as many more heads. */
static kiln_status run_vector(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_rotary_args *args = kiln_call_args(call);
  const kiln_tensor *tensors[] = {&args->x, &args->cos, &args->sin, &args->out};
  int widest = args->x.dtype == KILN_FLOAT32 || args->out.dtype == KILN_FLOAT32 ? 4 : 8, vector = widest;
  for (int i = 0; i < KILN_COUNT(tensors); i++) vector = kiln_widest_vector(tensors[i], vector);
  int64_t heads = call->size[ROTARY_H];
  return launch(job, call, vector, (int)kiln_ceil_div(heads, kiln_ceil_div(heads, widest / vector)));
}

#define FAMILIES(op)                                                            \
  const kiln_family kiln_##op##_general = {.name = #op "_general",              \
                                           .operation = &kiln_##op##_operation, \
                                           .tier = KILN_TIER_GENERAL,           \
                                           .tile = tile,                        \
                                           .run = run_general};                 \
  const kiln_family kiln_##op##_vector = {.name = #op "_vector",                \
                                          .operation = &kiln_##op##_operation,  \
                                          .tier = KILN_TIER_TUNED,              \
                                          .estimate = kiln_estimate_streaming,  \
                                          .tile = tile,                         \
                                          .run = run_vector}

FAMILIES(rotary);
FAMILIES(rotary_backward);
