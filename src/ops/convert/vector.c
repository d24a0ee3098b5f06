#include "base/integer.h"
#include "ops/convert/convert.h"
#include "ops/convert/params.cuh"
#include "ops/layout.h"

static int64_t tile(const void *config, int dimension) {
  (void)config;
  return dimension == CONVERT_N ? CONVERT_TILE : 0;
}

static const char *declines(const kiln_call *call, const void *config) {
  const kiln_convert_args *args = kiln_call_args(call);
  return kiln_tensor_present(&args->mask) ? "it takes no mask" : kiln_declines_unless_flat(call, config);
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_convert_args *args = kiln_call_args(call);
  convert_vector_params params = {args->x.data, args->out.data, call->size[CONVERT_N]};
  kiln_kernel_spec kernel = {.file = "ops/convert/vector.cu",
                             .entry = "convert_vector",
                             .threads = CONVERT_THREADS,
                             .starts_early = true,
                             .defines = {{"X_DTYPE", args->x.dtype}, {"OUT_DTYPE", args->out.dtype}}};
  return kiln_job_launch(job, &kernel, kiln_ceil_div(params.count, CONVERT_TILE), &params);
}

const kiln_family kiln_convert_vector = {
    .name = "convert_vector",
    .operation = &kiln_convert_operation,
    .tier = KILN_TIER_TUNED,
    .declines = declines,
    .estimate = kiln_estimate_streaming,
    .tile = tile,
    .run = run,
};
