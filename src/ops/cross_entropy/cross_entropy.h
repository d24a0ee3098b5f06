/* The operations of kiln_cross_entropy_args and kiln_cross_entropy_backward_args, and their families. */
#ifndef KILN_OPS_CROSS_ENTROPY_CROSS_ENTROPY_H
#define KILN_OPS_CROSS_ENTROPY_CROSS_ENTROPY_H

#include "ops/rows/rows.h"

extern const kiln_operation kiln_cross_entropy_operation, kiln_cross_entropy_backward_operation;

extern const kiln_family kiln_cross_entropy_cpu, kiln_cross_entropy_general, kiln_cross_entropy_vector;
extern const kiln_family kiln_cross_entropy_backward_cpu, kiln_cross_entropy_backward_general,
    kiln_cross_entropy_backward_vector;

#endif
