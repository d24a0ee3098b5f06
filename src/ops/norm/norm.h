/* The operations of kiln_norm_args and kiln_norm_backward_args, and their families. */
#ifndef KILN_OPS_NORM_NORM_H
#define KILN_OPS_NORM_NORM_H

#include "ops/rows/rows.h"

extern const kiln_operation kiln_layernorm_operation, kiln_layernorm_backward_operation;
extern const kiln_operation kiln_rmsnorm_operation, kiln_rmsnorm_backward_operation;

extern const kiln_family kiln_layernorm_cpu, kiln_layernorm_general, kiln_layernorm_vector;
extern const kiln_family kiln_layernorm_backward_cpu, kiln_layernorm_backward_general, kiln_layernorm_backward_vector;
extern const kiln_family kiln_rmsnorm_cpu, kiln_rmsnorm_general, kiln_rmsnorm_vector;
extern const kiln_family kiln_rmsnorm_backward_cpu, kiln_rmsnorm_backward_general, kiln_rmsnorm_backward_vector;

/* Whether a call is LayerNorm's, forward or backward. */
static inline bool kiln_norm_centres(const kiln_call *call) {
  return call->operation == &kiln_layernorm_operation || call->operation == &kiln_layernorm_backward_operation;
}

#endif
