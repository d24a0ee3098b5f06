/* The operations of kiln_softmax_args and kiln_softmax_backward_args, and their families. */
#ifndef KILN_OPS_SOFTMAX_SOFTMAX_H
#define KILN_OPS_SOFTMAX_SOFTMAX_H

#include "ops/rows/rows.h"

extern const kiln_operation kiln_softmax_operation, kiln_softmax_backward_operation;

extern const kiln_family kiln_softmax_cpu, kiln_softmax_general, kiln_softmax_vector;
extern const kiln_family kiln_softmax_backward_cpu, kiln_softmax_backward_general, kiln_softmax_backward_vector;

#endif
