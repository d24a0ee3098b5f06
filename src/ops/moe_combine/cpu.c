#include "ops/moe_combine/combine.h"

static double term(const kiln_moe_combine_args *args, int64_t pair, int64_t column) {
  const kiln_tensor *x = &args->x, *weights = &args->router_weights;
  int64_t row = ((const int32_t *)args->rows.data)[kiln_tensor_offset(&args->rows, args->rows.rank, pair)];
  if (row < 0 || row >= x->shape[0]) return 0;
  double weight = kiln_tensor_present(weights) ? kiln_tensor_get(weights, row * weights->strides[0]) : 1;
  return weight * kiln_tensor_get(x, row * x->strides[0] + column * x->strides[1]);
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  const kiln_moe_combine_args *args = kiln_call_args(call);
  int64_t top_k = call->size[COMBINE_K];
  for (int64_t token = 0; token < call->size[COMBINE_T]; token++) {
    int64_t start = kiln_tensor_offset(&args->out, args->out.rank - 1, token);
    for (int64_t column = 0; column < call->size[COMBINE_N]; column++) {
      double sum = 0;
      for (int64_t k = 0; k < top_k; k++) sum += term(args, token * top_k + k, column);
      kiln_tensor_set(&args->out, start + column * kiln_tensor_step(&args->out), sum);
    }
  }
  return KILN_OK;
}

const kiln_family kiln_moe_combine_cpu = {
    .name = "moe_combine_cpu", .operation = &kiln_moe_combine_operation, .tier = KILN_TIER_CPU, .run = run};
