/* The operation of kiln_moe_combine_args, and its families. */
#ifndef KILN_OPS_MOE_COMBINE_COMBINE_H
#define KILN_OPS_MOE_COMBINE_COMBINE_H

#include "kiln/moe.h"
#include "operator/job.h"

enum { COMBINE_R = 1, COMBINE_N, COMBINE_T, COMBINE_K };

extern const kiln_operation kiln_moe_combine_operation;
extern const kiln_family kiln_moe_combine_cpu, kiln_moe_combine_general, kiln_moe_combine_vector;

/* A child call. `weights` may be absent. */
kiln_status kiln_job_combine(kiln_job *job, kiln_tensor x, kiln_tensor rows, kiln_tensor weights, kiln_tensor out);

#endif
