#include "ops/rows/cpu.h"
#include "base/integer.h"
#include "ops/norm/norm.h"

#include <math.h>

enum { STRIP = 64 }; /* columns whose gradients one task sums */

static double factor(const kiln_tensor *weight, double offset, int64_t column) {
  return kiln_tensor_present(weight) ? kiln_row_get(kiln_row_of(weight, 0), column) + offset : 1;
}

static kiln_status normalize_row(void *data, int64_t row) {
  const kiln_call *call = data;
  const kiln_norm_args *args = kiln_call_args(call);
  int64_t width = call->size[ROWS_N];
  kiln_row x = kiln_row_of(&args->x, row), residual = kiln_row_of(&args->residual, row);
  kiln_row bias = kiln_row_of(&args->bias, 0), out = kiln_row_of(&args->out, row), sum = kiln_row_of(&args->sum, row);
  kiln_row copy = kiln_row_of(&args->copy, row);
  bool valid = !kiln_tensor_present(&args->mask) || kiln_element_get(&args->mask, row) != 0;

  double mean = 0, squares = 0;
  if (kiln_norm_centres(call)) {
    for (int64_t i = 0; i < width; i++) mean += kiln_row_get(x, i) + kiln_row_get(residual, i);
    mean /= (double)width;
  }
  for (int64_t i = 0; i < width; i++) {
    double centred = kiln_row_get(x, i) + kiln_row_get(residual, i) - mean;
    squares += centred * centred;
  }
  double rstd = 1 / sqrt(squares / (double)width + args->eps);
  for (int64_t i = 0; i < width; i++) {
    double value = kiln_row_get(x, i) + kiln_row_get(residual, i);
    double result = (value - mean) * rstd * factor(&args->weight, args->weight_offset, i) + kiln_row_get(bias, i);
    kiln_row_set(sum, i, value);
    kiln_row_set(out, i, valid ? result : 0);
    kiln_row_set(copy, i, valid ? result : 0);
  }
  kiln_element_set(&args->rstd, row, rstd);
  kiln_element_set(&args->mean, row, mean);
  return KILN_OK;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  return kiln_for_each(call, call->size[ROWS_M], normalize_row);
}

static kiln_status sum_strip(void *data, int64_t strip) {
  const kiln_call *call = data;
  const kiln_norm_backward_args *args = kiln_call_args(call);
  int64_t first = strip * STRIP, count = kiln_min(STRIP, call->size[ROWS_N] - first);
  double grad_weight[STRIP] = {0}, grad_bias[STRIP] = {0};
  for (int64_t row = 0; row < call->size[ROWS_M]; row++) {
    kiln_row x = kiln_row_of(&args->x, row), grad_out = kiln_row_of(&args->grad_out, row);
    double mean = kiln_element_get(&args->mean, row), rstd = kiln_element_get(&args->rstd, row);
    for (int64_t i = 0; i < count; i++) {
      double grad = kiln_row_get(grad_out, first + i);
      grad_weight[i] += grad * (kiln_row_get(x, first + i) - mean) * rstd;
      grad_bias[i] += grad;
    }
  }
  for (int64_t i = 0; i < count; i++) {
    kiln_element_set(&args->grad_weight, first + i, grad_weight[i]);
    kiln_element_set(&args->grad_bias, first + i, grad_bias[i]);
  }
  return KILN_OK;
}

static kiln_status differentiate_row(void *data, int64_t row) {
  const kiln_call *call = data;
  const kiln_norm_backward_args *args = kiln_call_args(call);
  int64_t width = call->size[ROWS_N];
  kiln_row x = kiln_row_of(&args->x, row), grad_out = kiln_row_of(&args->grad_out, row);
  kiln_row grad_sum = kiln_row_of(&args->grad_sum, row), grad_x = kiln_row_of(&args->grad_x, row);
  kiln_row grad_residual = kiln_row_of(&args->grad_residual, row);
  double mean = kiln_element_get(&args->mean, row), rstd = kiln_element_get(&args->rstd, row);

  double projection = 0, average = 0;
  for (int64_t i = 0; i < width; i++) {
    double grad = kiln_row_get(grad_out, i) * factor(&args->weight, args->weight_offset, i);
    projection += grad * (kiln_row_get(x, i) - mean) * rstd / (double)width;
    if (kiln_norm_centres(call)) average += grad / (double)width;
  }
  for (int64_t i = 0; i < width; i++) {
    double grad = kiln_row_get(grad_out, i) * factor(&args->weight, args->weight_offset, i);
    double normal = (kiln_row_get(x, i) - mean) * rstd;
    double result = (grad - normal * projection - average) * rstd + kiln_row_get(grad_sum, i);
    kiln_row_set(grad_x, i, result);
    kiln_row_set(grad_residual, i, result);
  }
  return KILN_OK;
}

/* The columns go first, since grad_x may be grad_out. */
static kiln_status run_backward(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  const kiln_norm_backward_args *args = kiln_call_args(call);
  if (kiln_tensor_present(&args->grad_weight) || kiln_tensor_present(&args->grad_bias))
    KILN_TRY(kiln_for_each(call, kiln_ceil_div(call->size[ROWS_N], STRIP), sum_strip));
  return kiln_for_each(call, call->size[ROWS_M], differentiate_row);
}

KILN_CPU_FAMILY(layernorm, run);
KILN_CPU_FAMILY(rmsnorm, run);
KILN_CPU_FAMILY(layernorm_backward, run_backward);
KILN_CPU_FAMILY(rmsnorm_backward, run_backward);
