#include "base/integer.h"
#include "ops/layout.h"
#include "ops/pool/params.cuh"
#include "ops/pool/pool.h"

enum { THREADS = 512, SHARED_BYTES_EACH = 52 };

static pool_tensor by_axis(kiln_tensor tensor) {
  return (pool_tensor){tensor.data, tensor.strides[0], tensor.strides[1], tensor.strides[2]};
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_pool_args *args = kiln_call_args(call);
  pool_params params = {.x = by_axis(args->x),
                        .mask = by_axis(args->mask),
                        .out = by_axis(kiln_tensor_insert_axis(args->out, 1, 1)),
                        .sequences = call->size[POOL_B],
                        .length = call->size[POOL_S],
                        .width = call->size[POOL_D]};
  bool tuned = kiln_job_operator(job).family->tier == KILN_TIER_TUNED;
  int vector = tuned ? kiln_widest_vector(&args->x, 16 / kiln_dtype_size(args->x.dtype)) : 1;
  int lanes = tuned ? (int)kiln_min(kiln_round_up_power(kiln_max(params.width / vector, 1)), THREADS) : THREADS;
  kiln_kernel_spec kernel = {.file = "ops/pool/vector.cu",
                             .entry = "pool_tokens",
                             .threads = THREADS,
                             .shared_bytes = THREADS * SHARED_BYTES_EACH,
                             .starts_early = true,
                             .defines = {{"DTYPE", args->x.dtype},
                                         {"OUT_DTYPE", args->out.dtype},
                                         {"MASKED", kiln_tensor_present(&args->mask)},
                                         {"POOLING", args->pooling},
                                         {"NORMALIZE", args->normalize != 0},
                                         {"VECTOR", vector},
                                         {"LANES", lanes}}};
  return kiln_job_launch(job, &kernel, kiln_looping_blocks(call, params.sequences), &params);
}

KILN_STREAMING_FAMILIES(pool, vector, NULL, run);
