/* The operations of kiln_moe_route_args and its gradient, and their families. */
#ifndef KILN_OPS_MOE_ROUTE_ROUTE_H
#define KILN_OPS_MOE_ROUTE_ROUTE_H

#include "kiln/moe.h"
#include "operator/job.h"

enum { ROUTE_T = 1, ROUTE_E, ROUTE_K };

extern const kiln_operation kiln_moe_route_operation, kiln_moe_route_backward_operation;
extern const kiln_family kiln_moe_route_cpu, kiln_moe_route_general, kiln_moe_route_held;
extern const kiln_family kiln_moe_route_backward_cpu, kiln_moe_route_backward_general, kiln_moe_route_backward_held;

kiln_status kiln_check_top_k(int64_t top_k, int64_t experts);

#endif
