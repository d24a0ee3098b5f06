/* Both GPU families, which differ only in how many elements a thread moves at once. */
#include "base/integer.h"
#include "ops/layout.h"
#include "ops/quantize/params.cuh"
#include "ops/quantize/quantize.h"

enum { THREADS = 256, BLOCKS_PER_SM = 4, PER_THREAD = 4 /* vectors, where a team has the choice */ };

static quantize_matrix matrix_of(const kiln_tensor *tensor) {
  return (quantize_matrix){tensor->data, tensor->strides[0], tensor->strides[1]};
}

static kiln_status launch(kiln_job *job, const kiln_call *call, int vector) {
  const kiln_quantize_args *args = kiln_call_args(call);
  int64_t rows = call->size[QUANTIZE_M], columns = call->size[QUANTIZE_K];
  bool whole = args->granularity == KILN_PER_TENSOR;
  kiln_region region = kiln_quantize_region(call);
  if (whole) region = (kiln_region){1, kiln_min(columns, (int64_t)THREADS * PER_THREAD * vector)};
  region.columns = kiln_max(region.columns, 1);

  quantize_params params = {.x = matrix_of(&args->x),
                            .out = matrix_of(&args->out),
                            .scale = matrix_of(&args->scale),
                            .rows = rows,
                            .columns = columns,
                            .region_columns = region.columns,
                            .regions_across = kiln_max(kiln_ceil_div(columns, region.columns), 1)};
  params.regions = kiln_ceil_div(rows, region.rows) * params.regions_across;
  int team = (int)kiln_min(
      kiln_round_up_power(kiln_ceil_div(region.rows * region.columns, (int64_t)vector * PER_THREAD)), THREADS);
  kiln_kernel_spec kernel = {.file = "ops/quantize/regions.cu",
                             .entry = "quantize",
                             .threads = THREADS,
                             .blocks_per_sm = BLOCKS_PER_SM,
                             .shared_bytes = sizeof(float[THREADS / WARP]),
                             .starts_early = true,
                             .defines = {{"PASS", whole ? QUANTIZE_MEASURE : QUANTIZE_REGIONS},
                                         {"X_DTYPE", args->x.dtype},
                                         {"OUT_DTYPE", args->out.dtype},
                                         {"VECTOR", vector},
                                         {"TEAM", team},
                                         {"REGION_ROWS", (int)region.rows}}};
  int64_t blocks = kiln_max(kiln_ceil_div(params.regions, THREADS / team), 1);
  if (!whole) return kiln_job_launch(job, &kernel, kiln_looping_blocks(call, blocks), &params);

  blocks = kiln_min(blocks, (int64_t)BLOCKS_PER_SM * call->target->sm_count);
  params.largest = kiln_job_scratch(job, KILN_FLOAT32, 1, &blocks).data;
  KILN_TRY(kiln_job_launch(job, &kernel, blocks, &params));
  kernel.defines[0].value = QUANTIZE_APPLY;
  return kiln_job_launch(job, &kernel, blocks, &params);
}

static kiln_status run_general(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  return launch(job, call, 1);
}

const kiln_family kiln_quantize_general = {
    .name = "quantize_general", .operation = &kiln_quantize_operation, .tier = KILN_TIER_GENERAL, .run = run_general};

static int vector_length(const kiln_call *call) {
  const kiln_quantize_args *args = kiln_call_args(call);
  return kiln_widest_vector(&args->out, kiln_widest_vector(&args->x, 8));
}

/* A vector of float8 must fill a word. */
static const char *declines(const kiln_call *call, const void *config) {
  (void)config;
  return vector_length(call) >= 4 ? NULL : "it needs dense rows of whole, aligned vectors of 4 or more";
}

static kiln_status run_vector(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  return launch(job, call, vector_length(call));
}

const kiln_family kiln_quantize_vector = {
    .name = "quantize_vector",
    .operation = &kiln_quantize_operation,
    .tier = KILN_TIER_TUNED,
    .declines = declines,
    .estimate = kiln_estimate_streaming,
    .run = run_vector,
};
