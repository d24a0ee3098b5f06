/* Both GPU families. One launch sums bands of rows into scratch memory, and a second sums the bands. */
#include "base/integer.h"
#include "ops/column_sum/column_sum.h"
#include "ops/column_sum/params.cuh"
#include "ops/layout.h"

enum { THREADS = 256, VECTOR = 8, LEAST_BAND = 64, ENOUGH_BLOCKS = 512 };

static kiln_status sum_bands(kiln_job *job, const kiln_call *call, const kiln_tensor *x, int64_t rows,
                             const kiln_tensor *out, int64_t bands, int vector) {
  column_sum_params params = {kiln_strided_rows(x),
                              kiln_strided_rows(out),
                              rows,
                              call->size[COLUMN_SUM_N],
                              kiln_ceil_div(call->size[COLUMN_SUM_N], (int64_t)WARP * vector),
                              bands};
  kiln_kernel_spec kernel = {.file = "ops/column_sum/strips.cu",
                             .entry = "column_sum",
                             .threads = THREADS,
                             .blocks_per_sm = 4,
                             .shared_bytes = THREADS * vector * (int)sizeof(float),
                             .starts_early = true,
                             .defines = {{"X_DTYPE", x->dtype}, {"OUT_DTYPE", out->dtype}, {"VECTOR", vector}}};
  return kiln_job_launch(job, &kernel, kiln_looping_blocks(call, params.strips * bands), &params);
}

static kiln_status sum(kiln_job *job, const kiln_call *call, int vector) {
  const kiln_column_sum_args *args = kiln_call_args(call);
  int64_t rows = call->size[COLUMN_SUM_M], columns = call->size[COLUMN_SUM_N];
  int64_t bands =
      kiln_max(kiln_min(rows / LEAST_BAND, ENOUGH_BLOCKS / kiln_ceil_div(columns, (int64_t)WARP * vector)), 1);
  kiln_tensor partials = kiln_job_scratch(job, KILN_FLOAT32, 2, (int64_t[]){bands, columns});
  KILN_TRY(sum_bands(job, call, &args->x, rows, &partials, bands, vector));
  return sum_bands(job, call, &partials, bands, &args->out, 1, 1);
}

static kiln_status run_general(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  return sum(job, call, 1);
}

const kiln_family kiln_column_sum_general = {.name = "column_sum_general",
                                             .operation = &kiln_column_sum_operation,
                                             .tier = KILN_TIER_GENERAL,
                                             .run = run_general};

static const char *declines(const kiln_call *call, const void *config) {
  (void)config;
  const kiln_tensor *x = &((const kiln_column_sum_args *)kiln_call_args(call))->x;
  int64_t pitch;
  if (kiln_tensor_vectorizable(x, x->rank - 1) && kiln_tensor_pitch(x, x->rank - 1, &pitch) &&
      call->size[COLUMN_SUM_N] % VECTOR == 0)
    return NULL;
  return "it needs evenly spaced rows of whole, aligned vectors";
}

static kiln_status run_vector(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  return sum(job, call, VECTOR);
}

const kiln_family kiln_column_sum_vector = {
    .name = "column_sum_vector",
    .operation = &kiln_column_sum_operation,
    .tier = KILN_TIER_TUNED,
    .declines = declines,
    .estimate = kiln_estimate_streaming,
    .run = run_vector,
};
