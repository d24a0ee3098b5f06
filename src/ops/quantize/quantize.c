#include "ops/quantize/quantize.h"

#include "base/integer.h"
#include "ops/table.h"

enum { M = QUANTIZE_M, K, SCALE_ROWS, SCALE_COLUMNS };

static int granularity_of(const kiln_header *args) { return ((const kiln_quantize_args *)args)->granularity; }

static int64_t scale_rows(const kiln_header *args, const int64_t *size) {
  if (granularity_of(args) == KILN_PER_TENSOR) return 1;
  return granularity_of(args) == KILN_PER_128X128 ? kiln_ceil_div(size[M], QUANTIZE_BLOCK) : size[M];
}

static int64_t scale_columns(const kiln_header *args, const int64_t *size) {
  return granularity_of(args) <= KILN_PER_ROW ? 1 : kiln_ceil_div(size[K], QUANTIZE_BLOCK);
}

kiln_region kiln_quantize_region(const kiln_call *call) {
  switch (granularity_of(&call->args.header)) {
  case KILN_PER_TENSOR: return (kiln_region){call->size[M], call->size[K]};
  case KILN_PER_ROW: return (kiln_region){1, call->size[K]};
  case KILN_PER_1X128: return (kiln_region){1, QUANTIZE_BLOCK};
  default: return (kiln_region){QUANTIZE_BLOCK, QUANTIZE_BLOCK};
  }
}

static const kiln_dimension dimensions[] = {
    [M] = {"M", .example = 8192, .run_time = true},
    [K] = {"K", .example = 8192},
    [SCALE_ROWS] = {"scale_rows", .run_time = true, .derive = scale_rows},
    [SCALE_COLUMNS] = {"scale_columns", .derive = scale_columns},
};

static const char *const granularities[] = {"tensor", "row", "1x128", "128x128", NULL};

#define ARGS kiln_quantize_args
static const kiln_field fields[] = {
    {INPUT(x), .shape = {M, K}, .dtypes = KILN_FLOATS},
    {OUTPUT(out), .shape = {M, K}, .dtypes = KILN_FP8S},
    {OUTPUT(scale), .shape = {SCALE_ROWS, SCALE_COLUMNS}, ONLY(KILN_FLOAT32), .any_layout = true},
    {SCALAR(granularity, CHOICE), .choices = granularities},
};

const kiln_operation kiln_quantize_operation = {
    .id = KILN_OP_QUANTIZE,
    .name = "quantize",
    .summary = "float8 values, and the scales that gemm takes",
    TABLES(kiln_quantize_args, dimensions, fields),
};
