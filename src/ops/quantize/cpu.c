#include "base/integer.h"
#include "ops/quantize/quantize.h"

#include <float.h>
#include <math.h>

static int64_t offset_of(const kiln_tensor *matrix, int64_t row, int64_t column) {
  return row * matrix->strides[0] + column * matrix->strides[1];
}

static kiln_tensor cut(kiln_tensor matrix, kiln_region region, int64_t down, int64_t across) {
  int64_t row = down * region.rows, column = across * region.columns;
  matrix = kiln_tensor_slice(matrix, 0, row, kiln_min(region.rows, matrix.shape[0] - row));
  return kiln_tensor_slice(matrix, 1, column, kiln_min(region.columns, matrix.shape[1] - column));
}

/* Gives the scale. */
static float quantize(kiln_tensor x, kiln_tensor out) {
  float largest = 0;
  for (int64_t row = 0; row < x.shape[0]; row++)
    for (int64_t column = 0; column < x.shape[1]; column++)
      largest = fmaxf(largest, fabsf((float)kiln_tensor_get(&x, offset_of(&x, row, column))));
  float scale = fmaxf(largest / kiln_fp8_largest(out.dtype), FLT_MIN), inverse = 1 / scale;
  for (int64_t row = 0; row < x.shape[0]; row++)
    for (int64_t column = 0; column < x.shape[1]; column++)
      kiln_tensor_set(&out, offset_of(&out, row, column),
                      (float)kiln_tensor_get(&x, offset_of(&x, row, column)) * inverse);
  return scale;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  const kiln_quantize_args *args = kiln_call_args(call);
  kiln_region region = kiln_quantize_region(call);
  for (int64_t down = 0; down < args->scale.shape[0]; down++)
    for (int64_t across = 0; across < args->scale.shape[1]; across++) {
      float scale = quantize(cut(args->x, region, down, across), cut(args->out, region, down, across));
      kiln_tensor_set(&args->scale, offset_of(&args->scale, down, across), scale);
    }
  return KILN_OK;
}

const kiln_family kiln_quantize_cpu = {
    .name = "quantize_cpu", .operation = &kiln_quantize_operation, .tier = KILN_TIER_CPU, .run = run};
