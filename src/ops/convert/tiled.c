#include "base/integer.h"
#include "ops/convert/convert.h"
#include "ops/convert/params.cuh"
#include "ops/layout.h"

#include <stdlib.h>

enum { FEW_TILES = 1024 };

/* The share of the tiles' elements that lie inside the tensor. */
static double fullness(const kiln_tensor *x) {
  int64_t rows = x->shape[x->rank - 2], columns = x->shape[x->rank - 1];
  return (double)(rows * columns) / (double)(kiln_round_up(rows, CONVERT_SIDE) * kiln_round_up(columns, CONVERT_SIDE));
}

/* A few tiles take little more than a launch, however empty. So what suits a matrix also suits its first rows. */
static bool suits(const kiln_tensor *x) {
  double room = (double)kiln_tensor_elements(x) / fullness(x);
  return fullness(x) >= 0.125 || room <= FEW_TILES * CONVERT_SIDE * CONVERT_SIDE;
}

static const char *declines(const kiln_call *call, const void *config) {
  (void)config;
  const kiln_convert_args *args = kiln_call_args(call);
  if (kiln_tensor_present(&args->mask)) return "it takes no mask";
  return args->x.rank >= 2 && suits(&args->x) ? NULL : "its tiles would be nearly empty";
}

static double estimate(const kiln_call *call, const void *config) {
  (void)config;
  const kiln_convert_args *args = kiln_call_args(call);
  return kiln_streaming_time(1.5 * kiln_call_bytes(call) / fullness(&args->x));
}

static convert_matrices matrices_of(const kiln_tensor *tensor) {
  int last = tensor->rank - 1;
  return (convert_matrices){tensor->data, kiln_strided(tensor, last - 1), tensor->strides[last - 1],
                            tensor->strides[last]};
}

static bool runs_down(const convert_matrices *matrices) { return llabs(matrices->row) < llabs(matrices->column); }

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_convert_args *args = kiln_call_args(call);
  convert_tiled_params params = {.x = matrices_of(&args->x),
                                 .out = matrices_of(&args->out),
                                 .rows = args->x.shape[args->x.rank - 2],
                                 .columns = args->x.shape[args->x.rank - 1]};
  params.tiles_down = kiln_ceil_div(params.rows, CONVERT_SIDE);
  params.tiles_across = kiln_ceil_div(params.columns, CONVERT_SIDE);
  params.tiles = call->size[CONVERT_N] / (params.rows * params.columns) * params.tiles_down * params.tiles_across;
  kiln_kernel_spec kernel = {.file = "ops/convert/tiled.cu",
                             .entry = "convert_tiled",
                             .threads = CONVERT_THREADS,
                             .blocks_per_sm = 4,
                             .shared_bytes = sizeof(float[CONVERT_SIDE][CONVERT_SIDE + 1]),
                             .starts_early = true,
                             .defines = {{"X_DTYPE", args->x.dtype},
                                         {"OUT_DTYPE", args->out.dtype},
                                         {"X_DOWN", runs_down(&params.x)},
                                         {"OUT_DOWN", runs_down(&params.out)}}};
  return kiln_job_launch(job, &kernel, kiln_looping_blocks(call, params.tiles), &params);
}

const kiln_family kiln_convert_tiled = {
    .name = "convert_tiled",
    .operation = &kiln_convert_operation,
    .tier = KILN_TIER_TUNED,
    .declines = declines,
    .estimate = estimate,
    .run = run,
};
