/* The operations of kiln_moe_sort_args, kiln_moe_offsets_args and kiln_moe_unsort_args, and their families. */
#ifndef KILN_OPS_MOE_SORT_SORT_H
#define KILN_OPS_MOE_SORT_SORT_H

#include "kiln/moe.h"
#include "operator/job.h"
#include "ops/moe_sort/params.cuh"

enum { SORT_E = 1, SORT_BOUNDS, SORT_T, SORT_K, SORT_R }; /* moe_offsets has the first two */
enum { UNSORT_R = 1, UNSORT_P };

extern const kiln_operation kiln_moe_sort_operation, kiln_moe_offsets_operation, kiln_moe_unsort_operation;
extern const kiln_family kiln_moe_sort_cpu, kiln_moe_sort_general, kiln_moe_sort_warps;
extern const kiln_family kiln_moe_offsets_cpu, kiln_moe_offsets_general, kiln_moe_offsets_warps;
extern const kiln_family kiln_moe_unsort_cpu, kiln_moe_unsort_general, kiln_moe_unsort_warps;

/* tokens * top_k; or, where that is past MOE_MAX_ROWS or negative, a number that is past it. */
int64_t kiln_routed_rows(int64_t tokens, int64_t top_k);

kiln_status kiln_check_moe_limits(int64_t experts, int64_t rows);

/* A made-up id, which now and then is -1. */
double kiln_make_expert_id(int64_t experts, kiln_random *random);

#endif
