#include "ops/add/add.h"

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  const kiln_add_args *args = kiln_call_args(call);
  int rank = args->a.rank;
  for (int64_t i = 0; i < call->size[ADD_N]; i++) {
    double a = kiln_tensor_get(&args->a, kiln_tensor_offset(&args->a, rank, i));
    double b = kiln_tensor_get(&args->b, kiln_tensor_offset(&args->b, rank, i));
    kiln_tensor_set(&args->out, kiln_tensor_offset(&args->out, rank, i), a + b);
  }
  return KILN_OK;
}

const kiln_family kiln_add_cpu = {
    .name = "add_cpu", .operation = &kiln_add_operation, .tier = KILN_TIER_CPU, .run = run};
