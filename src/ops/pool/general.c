#include "ops/layout.h"
#include "ops/pool/params.cuh"
#include "ops/pool/pool.h"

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
  kiln_kernel_spec kernel = {.file = "ops/pool/general.cu",
                             .entry = "pool_general",
                             .threads = 512,
                             .shared_bytes = 512 / WARP * (int)sizeof(float),
                             .starts_early = true,
                             .defines = {{"DTYPE", args->x.dtype},
                                         {"OUT_DTYPE", args->out.dtype},
                                         {"MASKED", kiln_tensor_present(&args->mask)},
                                         {"POOLING", args->pooling},
                                         {"NORMALIZE", args->normalize != 0}}};
  return kiln_job_launch(job, &kernel, kiln_looping_blocks(call, params.sequences), &params);
}

const kiln_family kiln_pool_general = {
    .name = "pool_general", .operation = &kiln_pool_operation, .tier = KILN_TIER_GENERAL, .run = run};
