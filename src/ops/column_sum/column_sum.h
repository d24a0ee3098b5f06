/* The operation of kiln_column_sum_args, and its families. */
#ifndef KILN_OPS_COLUMN_SUM_COLUMN_SUM_H
#define KILN_OPS_COLUMN_SUM_COLUMN_SUM_H

#include "kiln/linear.h"
#include "operator/job.h"

enum { COLUMN_SUM_M = 1, COLUMN_SUM_N };

extern const kiln_operation kiln_column_sum_operation;
extern const kiln_family kiln_column_sum_cpu, kiln_column_sum_general, kiln_column_sum_vector;

/* A child call that sums `x` into `out`. */
kiln_status kiln_job_column_sum(kiln_job *job, kiln_tensor x, kiln_tensor out);

#endif
