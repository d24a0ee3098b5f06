/* The operation of kiln_convert_args, and its families. */
#ifndef KILN_OPS_CONVERT_CONVERT_H
#define KILN_OPS_CONVERT_CONVERT_H

#include "kiln/operations.h"
#include "operator/job.h"

enum { CONVERT_N = 1 };

extern const kiln_operation kiln_convert_operation;
extern const kiln_family kiln_convert_cpu, kiln_convert_general, kiln_convert_vector, kiln_convert_tiled;

/* A child call that converts `x` into `out`. */
kiln_status kiln_job_convert(kiln_job *job, kiln_tensor x, kiln_tensor out);

#endif
