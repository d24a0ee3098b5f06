#include "ops/convert/convert.h"

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  const kiln_convert_args *args = kiln_call_args(call);
  const kiln_tensor *x = &args->x, *out = &args->out, *mask = &args->mask;
  int64_t width = x->rank ? x->shape[x->rank - 1] : 1, x_step = kiln_tensor_step(x), out_step = kiln_tensor_step(out);
  for (int64_t row = 0; row < call->size[CONVERT_N] / width; row++) {
    int64_t from = kiln_tensor_offset(x, x->rank - 1, row), to = kiln_tensor_offset(out, x->rank - 1, row);
    int64_t flags = kiln_tensor_present(mask) ? kiln_tensor_offset(mask, x->rank - 1, row) : 0;
    for (int64_t i = 0; i < width; i++) {
      bool kept = !kiln_tensor_present(mask) || kiln_tensor_get(mask, flags + i * kiln_tensor_step(mask)) != 0;
      kiln_tensor_set(out, to + i * out_step, kept ? kiln_tensor_get(x, from + i * x_step) : 0);
    }
  }
  return KILN_OK;
}

const kiln_family kiln_convert_cpu = {
    .name = "convert_cpu", .operation = &kiln_convert_operation, .tier = KILN_TIER_CPU, .run = run};
