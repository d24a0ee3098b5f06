/* What attention's GPU families pass to their kernels alike. */
#ifndef KILN_OPS_ATTENTION_LAUNCH_H
#define KILN_OPS_ATTENTION_LAUNCH_H

#include "ops/attention/attention.h"
#include "ops/attention/params.cuh"

/* For any tensor whose dimensions start batch, token, head. */
static inline attention_tensor kiln_attention_tensor(kiln_tensor tensor) {
  return (attention_tensor){tensor.data, tensor.strides[0], tensor.strides[1], tensor.strides[2], tensor.strides[3]};
}

#endif
