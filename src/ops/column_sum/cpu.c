#include "base/integer.h"
#include "ops/column_sum/column_sum.h"

enum { STRIP = 256 };

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  const kiln_column_sum_args *args = kiln_call_args(call);
  const kiln_tensor *x = &args->x, *out = &args->out;
  for (int64_t first = 0; first < call->size[COLUMN_SUM_N]; first += STRIP) {
    double sums[STRIP] = {0};
    int64_t width = kiln_min(STRIP, call->size[COLUMN_SUM_N] - first);
    for (int64_t row = 0; row < call->size[COLUMN_SUM_M]; row++) {
      int64_t start = kiln_tensor_offset(x, x->rank - 1, row);
      for (int64_t i = 0; i < width; i++) sums[i] += kiln_tensor_get(x, start + (first + i) * kiln_tensor_step(x));
    }
    for (int64_t i = 0; i < width; i++) kiln_tensor_set(out, (first + i) * kiln_tensor_step(out), sums[i]);
  }
  return KILN_OK;
}

const kiln_family kiln_column_sum_cpu = {
    .name = "column_sum_cpu", .operation = &kiln_column_sum_operation, .tier = KILN_TIER_CPU, .run = run};
