#include "ops/rows/cpu.h"
#include "ops/softmax/softmax.h"

#include <math.h>

static kiln_status forward_row(void *data, int64_t row) {
  const kiln_call *call = data;
  const kiln_softmax_args *args = kiln_call_args(call);
  int64_t width = call->size[ROWS_N];
  kiln_row x = kiln_row_of(&args->x, row), out = kiln_row_of(&args->out, row);
  double peak = -INFINITY, sum = 0;
  for (int64_t i = 0; i < width; i++) peak = fmax(peak, kiln_row_get(x, i));
  for (int64_t i = 0; i < width; i++) sum += exp(kiln_row_get(x, i) - peak);
  for (int64_t i = 0; i < width; i++) kiln_row_set(out, i, exp(kiln_row_get(x, i) - peak) / sum);
  return KILN_OK;
}

static kiln_status backward_row(void *data, int64_t row) {
  const kiln_call *call = data;
  const kiln_softmax_backward_args *args = kiln_call_args(call);
  int64_t width = call->size[ROWS_N];
  kiln_row out = kiln_row_of(&args->out, row), grad_out = kiln_row_of(&args->grad_out, row);
  kiln_row grad_x = kiln_row_of(&args->grad_x, row);
  double dot = 0;
  for (int64_t i = 0; i < width; i++) dot += kiln_row_get(out, i) * kiln_row_get(grad_out, i);
  for (int64_t i = 0; i < width; i++) kiln_row_set(grad_x, i, kiln_row_get(out, i) * (kiln_row_get(grad_out, i) - dot));
  return KILN_OK;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  return kiln_for_each(call, call->size[ROWS_M],
                       call->operation == &kiln_softmax_operation ? forward_row : backward_row);
}

KILN_CPU_FAMILY(softmax, run);
KILN_CPU_FAMILY(softmax_backward, run);
