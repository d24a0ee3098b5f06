/* The operations of kiln_cross_entropy_args and kiln_cross_entropy_backward_args, and their families. */
#ifndef KILN_OPS_CROSS_ENTROPY_CROSS_ENTROPY_H
#define KILN_OPS_CROSS_ENTROPY_CROSS_ENTROPY_H

#include "ops/rows/rows.h"

extern const kiln_operation kiln_cross_entropy_operation, kiln_cross_entropy_backward_operation;

extern const kiln_family kiln_cross_entropy_cpu;
extern const kiln_family kiln_cross_entropy_backward_cpu;

#endif
