/* The operations of kiln_moe_sort_args, kiln_moe_offsets_args and kiln_moe_unsort_args, and their families. */
#ifndef KILN_OPS_MOE_SORT_SORT_H
#define KILN_OPS_MOE_SORT_SORT_H

#include "kiln/moe.h"
#include "operator/job.h"
#include "ops/moe_sort/params.cuh"
#include "ops/steps.h"

/* The running sum of the counts, from 0. A negative count adds nothing, and the sum stops at 2^30. */
typedef struct kiln_moe_offsets_args {
  kiln_header header;
  kiln_tensor counts;         /* [E], index */
  kiln_tensor expert_offsets; /* output: [E + 1], int32 */
} kiln_moe_offsets_args;

/* out = values[rows]. A row outside [0, R) gives 0. */
typedef struct kiln_moe_unsort_args {
  kiln_header header;
  kiln_tensor values; /* [R], float32 */
  kiln_tensor rows;   /* [...], int32 */
  kiln_tensor out;    /* [...], float */
} kiln_moe_unsort_args;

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
