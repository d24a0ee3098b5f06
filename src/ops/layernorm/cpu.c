#include "base/system.h"
#include "ops/layernorm/layernorm.h"

#include <math.h>

/* One row of a tensor that may be absent. */
typedef struct {
  const kiln_tensor *tensor;
  int64_t start;
} row_view;

static row_view row_of(const kiln_tensor *tensor, int64_t row) {
  return (row_view){tensor, kiln_tensor_offset(tensor, tensor->rank - 1, row)};
}

static double get(row_view row, int64_t i, double if_absent) {
  if (!kiln_tensor_present(row.tensor)) return if_absent;
  return kiln_tensor_get(row.tensor, row.start + i * kiln_tensor_step(row.tensor));
}

static void set(row_view row, int64_t i, double value) {
  if (kiln_tensor_present(row.tensor)) kiln_tensor_set(row.tensor, row.start + i * kiln_tensor_step(row.tensor), value);
}

static kiln_status normalize_row(void *data, int64_t row) {
  const kiln_call *call = data;
  const kiln_layernorm_args *args = kiln_call_args(call);
  const kiln_tensor *mask = &args->mask;
  int64_t width = call->size[LAYERNORM_N];
  row_view x = row_of(&args->x, row), residual = row_of(&args->residual, row);
  row_view weight = row_of(&args->weight, 0), bias = row_of(&args->bias, 0);
  row_view out = row_of(&args->out, row), sum = row_of(&args->sum, row);
  bool valid = !kiln_tensor_present(mask) || kiln_tensor_get(mask, kiln_tensor_offset(mask, mask->rank, row)) != 0;

  double mean = 0, variance = 0;
  for (int64_t i = 0; i < width; i++) mean += get(x, i, 0) + get(residual, i, 0);
  mean /= (double)width;
  for (int64_t i = 0; i < width; i++) {
    double centred = get(x, i, 0) + get(residual, i, 0) - mean;
    variance += centred * centred;
  }
  double scale = 1 / sqrt(variance / (double)width + args->eps);
  for (int64_t i = 0; i < width; i++) {
    double value = get(x, i, 0) + get(residual, i, 0);
    set(sum, i, value);
    set(out, i, valid ? (value - mean) * scale * get(weight, i, 1) + get(bias, i, 0) : 0);
  }
  return KILN_OK;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  return kiln_parallel_for(call->size[LAYERNORM_ROWS], kiln_threads_for(4 * kiln_call_bytes(call)), normalize_row,
                           (void *)call);
}

const kiln_family kiln_layernorm_cpu = {
    .name = "layernorm_cpu", .operation = &kiln_layernorm_operation, .tier = KILN_TIER_CPU, .run = run};
