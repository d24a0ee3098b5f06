#include "ops/rows/cpu.h"
#include "ops/scale/scale.h"

static double or_one(const kiln_tensor *number) {
  return kiln_tensor_present(number) ? kiln_element_get(number, 0) : 1;
}

static kiln_status scale_row(void *data, int64_t row) {
  const kiln_call *call = data;
  const kiln_scale_args *args = kiln_call_args(call);
  double divisor = or_one(&args->divisor), quotient = divisor == 0 ? 0 : or_one(&args->factor) / divisor;
  kiln_row x = kiln_row_of(&args->x, row), out = kiln_row_of(&args->out, row);
  for (int64_t i = 0; i < call->size[ROWS_N]; i++) kiln_row_set(out, i, kiln_row_get(x, i) * quotient);
  return KILN_OK;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  return kiln_for_each(call, call->size[ROWS_M], scale_row);
}

KILN_CPU_FAMILY(scale, run);
