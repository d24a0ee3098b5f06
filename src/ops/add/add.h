/* The operation of kiln_add_args, and its families. */
#ifndef KILN_OPS_ADD_ADD_H
#define KILN_OPS_ADD_ADD_H

#include "kiln/operations.h"
#include "operator/job.h"

enum { ADD_N = 1 };

extern const kiln_operation kiln_add_operation;
extern const kiln_family kiln_add_cpu, kiln_add_general, kiln_add_vector;

#endif
