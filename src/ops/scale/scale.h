/* The operation of kiln_scale_args, and its families. */
#ifndef KILN_OPS_SCALE_SCALE_H
#define KILN_OPS_SCALE_SCALE_H

#include "kiln/loss.h"
#include "ops/rows/rows.h"

extern const kiln_operation kiln_scale_operation;
extern const kiln_family kiln_scale_cpu, kiln_scale_general, kiln_scale_vector;

#endif
