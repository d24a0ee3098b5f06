/* The operation of kiln_column_sum_args, and its families. */
#ifndef KILN_OPS_COLUMN_SUM_COLUMN_SUM_H
#define KILN_OPS_COLUMN_SUM_COLUMN_SUM_H

#include "operator/job.h"
#include "ops/steps.h"

/* out[n] = the sum of x[..., n], in float32 and in a fixed order: a bias's gradient. */
typedef struct kiln_column_sum_args {
  kiln_header header;
  kiln_tensor x;   /* [..., N], float */
  kiln_tensor out; /* [N], float */
} kiln_column_sum_args;

enum { COLUMN_SUM_M = 1, COLUMN_SUM_N };

extern const kiln_operation kiln_column_sum_operation;
extern const kiln_family kiln_column_sum_cpu, kiln_column_sum_general, kiln_column_sum_vector;

/* A child call that sums `x` into `out`. */
kiln_status kiln_job_column_sum(kiln_job *job, kiln_tensor x, kiln_tensor out);

#endif
