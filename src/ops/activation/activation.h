/* The operations of kiln_activation_args and kiln_activation_backward_args, and their families. */
#ifndef KILN_OPS_ACTIVATION_ACTIVATION_H
#define KILN_OPS_ACTIVATION_ACTIVATION_H

#include "ops/rows/rows.h"

extern const kiln_operation kiln_activation_operation, kiln_activation_backward_operation;

extern const kiln_family kiln_activation_cpu, kiln_activation_general, kiln_activation_vector;
extern const kiln_family kiln_activation_backward_cpu, kiln_activation_backward_general,
    kiln_activation_backward_vector;

#endif
