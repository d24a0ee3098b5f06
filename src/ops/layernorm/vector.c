#include "base/integer.h"
#include "ops/layernorm/layernorm.h"
#include "ops/layernorm/params.cuh"
#include "ops/layout.h"

#include <math.h>

typedef struct {
  int row_threads;
} knobs;

static const knobs configs[] = {{4}, {8}, {16}, {32}, {64}, {128}, {256}, {512}, {1024}};

enum { MAX_VALUES = 32 }; /* in a thread's registers */

static int block_threads(const knobs *k) { return (int)kiln_max(k->row_threads, 128); }

static int vector_length(const kiln_call *call) {
  const kiln_layernorm_args *args = kiln_call_args(call);
  return 16 / kiln_dtype_size(args->x.dtype);
}

static int64_t vectors_per_thread(const kiln_call *call, const knobs *k) {
  return kiln_ceil_div(call->size[LAYERNORM_N], (int64_t)vector_length(call) * k->row_threads);
}

static int64_t pitch_of(const kiln_tensor *tensor) {
  int64_t pitch;
  kiln_tensor_pitch(tensor, tensor->rank - 1, &pitch);
  return pitch;
}

static const char *declines(const kiln_call *call, const void *config) {
  const kiln_layernorm_args *args = kiln_call_args(call);
  const kiln_tensor *tensors[] = {&args->x, &args->weight, &args->bias, &args->residual, &args->out, &args->sum};
  for (int i = 0; i < KILN_COUNT(tensors); i++) {
    int last = tensors[i]->rank - 1;
    int64_t pitch;
    if (last >= 0 && !(kiln_tensor_vectorizable(tensors[i], last) && kiln_tensor_pitch(tensors[i], last, &pitch)))
      return "it needs evenly spaced, dense rows that start on 16-byte boundaries";
  }
  if (call->size[LAYERNORM_N] % vector_length(call)) return "a row must be a whole number of 16-byte vectors";
  if (vectors_per_thread(call, config) * vector_length(call) > MAX_VALUES) return "a row would not fit in registers";
  return kiln_layernorm_declines(call, config);
}

static double estimate(const kiln_call *call, const void *config) {
  const knobs *k = config;
  double vectors = (double)vectors_per_thread(call, k);
  double idle = vectors * k->row_threads * vector_length(call) / (double)kiln_max(call->size[LAYERNORM_N], 1) - 1;
  /* A thread wants several loads in flight, but the fewer it has, the sooner a short call ends. */
  double slowdown = 1 + 0.3 * idle + 0.05 * fabs(log2(vectors / 3));
  return kiln_streaming_time(kiln_call_bytes(call) * slowdown) + 0.05 * vectors;
}

static int64_t tile(const void *config, int dimension) {
  const knobs *k = config;
  return dimension == LAYERNORM_N ? 8 * k->row_threads : block_threads(k) / k->row_threads;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  const knobs *k = config;
  const kiln_layernorm_args *args = kiln_call_args(call);
  layernorm_vector_params params = {.x = args->x.data,
                                    .weight = args->weight.data,
                                    .bias = args->bias.data,
                                    .residual = args->residual.data,
                                    .out = args->out.data,
                                    .sum = args->sum.data,
                                    .mask = args->mask.data,
                                    .x_pitch = pitch_of(&args->x),
                                    .residual_pitch = pitch_of(&args->residual),
                                    .out_pitch = pitch_of(&args->out),
                                    .sum_pitch = pitch_of(&args->sum),
                                    .rows = call->size[LAYERNORM_ROWS],
                                    .eps = (float)args->eps,
                                    .mask_layout = kiln_strided(&args->mask, args->mask.rank)};
  kiln_kernel_spec kernel = {.file = "ops/layernorm/vector.cu",
                             .entry = "layernorm_vector",
                             .threads = block_threads(k),
                             .shared_bytes = 2 * block_threads(k) / WARP * (int)sizeof(float),
                             .starts_early = true,
                             .defines = {KILN_LAYERNORM_DEFINES(args),
                                         {"WIDTH", (int)call->size[LAYERNORM_N]},
                                         {"ROW_THREADS", k->row_threads}}};
  return kiln_job_launch(job, &kernel, kiln_ceil_div(params.rows, tile(k, LAYERNORM_ROWS)), &params);
}

const kiln_family kiln_layernorm_vector = {
    .name = "layernorm_vector",
    .operation = &kiln_layernorm_operation,
    .tier = KILN_TIER_TUNED,
    .knobs = {"row_threads"},
    .configs = configs,
    .config_count = KILN_COUNT(configs),
    .declines = declines,
    .estimate = estimate,
    .tile = tile,
    .run = run,
};
