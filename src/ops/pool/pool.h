/* The operation of kiln_pool_args, and its families. */
#ifndef KILN_OPS_POOL_POOL_H
#define KILN_OPS_POOL_POOL_H

#include "kiln/operations.h"
#include "operator/job.h"

enum { POOL_B = 1, POOL_S, POOL_D };

extern const kiln_operation kiln_pool_operation;
extern const kiln_family kiln_pool_cpu, kiln_pool_general, kiln_pool_vector;

#endif
