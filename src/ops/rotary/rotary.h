/* The operations of kiln_rotary_args and kiln_rotary_backward_args, and their families. */
#ifndef KILN_OPS_ROTARY_ROTARY_H
#define KILN_OPS_ROTARY_ROTARY_H

#include "ops/rows/rows.h"

enum { ROTARY_B = 1, ROTARY_S, ROTARY_H, ROTARY_D, ROTARY_P, ROTARY_F };

extern const kiln_operation kiln_rotary_operation, kiln_rotary_backward_operation;

extern const kiln_family kiln_rotary_cpu, kiln_rotary_general, kiln_rotary_vector;
extern const kiln_family kiln_rotary_backward_cpu, kiln_rotary_backward_general, kiln_rotary_backward_vector;

#endif
