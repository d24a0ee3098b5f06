#include "ops/rows/cpu.h"
#include "ops/activation.h"
#include "ops/activation/activation.h"

static double factor(kiln_row up, int64_t i) { return kiln_tensor_present(up.tensor) ? kiln_row_get(up, i) : 1; }

static kiln_status forward_row(void *data, int64_t row) {
  const kiln_call *call = data;
  const kiln_activation_args *args = kiln_call_args(call);
  kiln_row x = kiln_row_of(&args->x, row), up = kiln_row_of(&args->up, row), out = kiln_row_of(&args->out, row);
  for (int64_t i = 0; i < call->size[ROWS_N]; i++)
    kiln_row_set(out, i, kiln_activate((kiln_activation)args->activation, kiln_row_get(x, i)) * factor(up, i));
  return KILN_OK;
}

static kiln_status backward_row(void *data, int64_t row) {
  const kiln_call *call = data;
  const kiln_activation_backward_args *args = kiln_call_args(call);
  kiln_activation activation = (kiln_activation)args->activation;
  kiln_row x = kiln_row_of(&args->x, row), up = kiln_row_of(&args->up, row);
  kiln_row grad_out = kiln_row_of(&args->grad_out, row), grad_x = kiln_row_of(&args->grad_x, row);
  kiln_row grad_up = kiln_row_of(&args->grad_up, row);
  for (int64_t i = 0; i < call->size[ROWS_N]; i++) {
    double value = kiln_row_get(x, i), grad = kiln_row_get(grad_out, i);
    kiln_row_set(grad_x, i, grad * factor(up, i) * kiln_activation_slope(activation, value));
    kiln_row_set(grad_up, i, grad * kiln_activate(activation, value));
  }
  return KILN_OK;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  return kiln_for_each(call, call->size[ROWS_M],
                       call->operation == &kiln_activation_operation ? forward_row : backward_row);
}

KILN_CPU_FAMILY(activation, run);
KILN_CPU_FAMILY(activation_backward, run);
