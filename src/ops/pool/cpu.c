#include "ops/pool/pool.h"

#include <math.h>

static double pool_channel(const kiln_pool_args *args, int64_t sequence, int64_t channel) {
  const kiln_tensor *x = &args->x, *mask = &args->mask;
  double result = 0;
  int64_t count = 0;
  for (int64_t token = 0; token < x->shape[1]; token++) {
    if (kiln_tensor_present(mask) && !kiln_tensor_get(mask, sequence * mask->strides[0] + token * mask->strides[1]))
      continue;
    double value = kiln_tensor_get(x, sequence * x->strides[0] + token * x->strides[1] + channel * x->strides[2]);
    if (args->pooling == KILN_POOL_MEAN)
      result += value;
    else if (!count || args->pooling == KILN_POOL_LAST)
      result = value;
    else if (args->pooling == KILN_POOL_MAX)
      result = value > result || isnan(value) ? value : result;
    count++;
  }
  return args->pooling == KILN_POOL_MEAN && count ? result / (double)count : result;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  const kiln_pool_args *args = kiln_call_args(call);
  const kiln_tensor *out = &args->out;
  for (int64_t sequence = 0; sequence < call->size[POOL_B]; sequence++) {
    double squares = 0;
    for (int64_t i = 0; i < call->size[POOL_D] && args->normalize; i++)
      squares += pow(pool_channel(args, sequence, i), 2);
    double length = args->normalize ? sqrt(squares < 1e-24 ? 1e-24 : squares) : 1;
    for (int64_t i = 0; i < call->size[POOL_D]; i++)
      kiln_tensor_set(out, sequence * out->strides[0] + i * out->strides[1], pool_channel(args, sequence, i) / length);
  }
  return KILN_OK;
}

const kiln_family kiln_pool_cpu = {
    .name = "pool_cpu", .operation = &kiln_pool_operation, .tier = KILN_TIER_CPU, .run = run};
