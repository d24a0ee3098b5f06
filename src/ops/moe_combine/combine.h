/* The operations of kiln_moe_combine_args and kiln_row_sum_args, and their families. */
#ifndef KILN_OPS_MOE_COMBINE_COMBINE_H
#define KILN_OPS_MOE_COMBINE_COMBINE_H

#include "kiln/moe.h"
#include "operator/job.h"

enum { COMBINE_R = 1, COMBINE_N, COMBINE_T, COMBINE_K }; /* row_sum has the first three */

extern const kiln_operation kiln_moe_combine_operation, kiln_row_sum_operation;
extern const kiln_family kiln_moe_combine_cpu, kiln_moe_combine_general, kiln_moe_combine_vector;
extern const kiln_family kiln_row_sum_cpu, kiln_row_sum_general, kiln_row_sum_vector;

/* Child calls. */
kiln_status kiln_job_combine(kiln_job *job, kiln_tensor x, kiln_tensor rows, kiln_tensor out);
kiln_status kiln_job_row_sum(kiln_job *job, kiln_tensor x, kiln_tensor rows, kiln_tensor out);

#endif
