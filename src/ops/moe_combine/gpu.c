/* Both GPU families of each operation. The tuned ones move whole vectors. */
#include "base/integer.h"
#include "ops/layout.h"
#include "ops/moe_combine/combine.h"
#include "ops/moe_combine/params.cuh"

enum { THREADS = 256, VECTOR = 8 };

static int vector_of(const kiln_job *job) {
  return kiln_job_operator(job).family->tier == KILN_TIER_TUNED ? VECTOR : 1;
}

static kiln_status launch(kiln_job *job, const kiln_call *call, const kiln_tensor *x, int out_dtype,
                          combine_params params) {
  params.x = x->data, params.row_count = x->shape[0], params.columns = x->shape[1];
  params.pitch = x->strides[0], params.step = x->strides[1];
  kiln_kernel_spec kernel = {.file = "ops/moe_combine/sums.cu",
                             .entry = "moe_sums",
                             .threads = THREADS,
                             .blocks_per_sm = 4,
                             .starts_early = true,
                             .defines = {{"DTYPE", x->dtype},
                                         {"OUT_DTYPE", out_dtype},
                                         {"VECTOR", vector_of(job)},
                                         {"ALONG_ROWS", call->operation == &kiln_row_sum_operation}}};
  return kiln_job_launch(job, &kernel, kiln_looping_blocks(call, kiln_ceil_div(params.tasks, THREADS / WARP)), &params);
}

static kiln_status run_moe_combine(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_moe_combine_args *args = kiln_call_args(call);
  int64_t strips = kiln_ceil_div(call->size[COMBINE_N], (int64_t)WARP * vector_of(job));
  combine_params params = {.rows = kiln_strided_rows(&args->rows),
                           .out = kiln_strided_rows(&args->out),
                           .tasks = call->size[COMBINE_T] * strips,
                           .strips = strips,
                           .top_k = args->x.shape[0] ? call->size[COMBINE_K] : 0};
  return launch(job, call, &args->x, args->out.dtype, params);
}

static kiln_status run_row_sum(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_row_sum_args *args = kiln_call_args(call);
  combine_params params = {.rows = {args->rows.data, kiln_strided(&args->rows, args->rows.rank)},
                           .out = {args->out.data, kiln_strided(&args->out, args->out.rank)},
                           .tasks = call->size[COMBINE_T]};
  return launch(job, call, &args->x, args->out.dtype, params);
}

static const char *declines_unless_vectors(const kiln_tensor *tensor) {
  return kiln_widest_vector(tensor, VECTOR) == VECTOR ? NULL : "it needs rows of whole, aligned vectors";
}

static const char *declines_moe_combine(const kiln_call *call, const void *config) {
  (void)config;
  const kiln_moe_combine_args *args = kiln_call_args(call);
  const char *reason = declines_unless_vectors(&args->x);
  return reason ? reason : declines_unless_vectors(&args->out);
}

static const char *declines_row_sum(const kiln_call *call, const void *config) {
  (void)config;
  return declines_unless_vectors(&((const kiln_row_sum_args *)kiln_call_args(call))->x);
}

KILN_STREAMING_FAMILIES(moe_combine, vector, declines_moe_combine, run_moe_combine);
KILN_STREAMING_FAMILIES(row_sum, vector, declines_row_sum, run_row_sum);
