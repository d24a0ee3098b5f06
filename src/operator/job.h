/* What a family's `run` works through.
 *
 * `run` is the one description of an operator, and is called in three ways: to discover its kernels and child calls,
 * to rehearse (which checks that they still fit, and adds up scratch memory), and to launch. So it must do nothing
 * but through these functions, and must not read a tensor's data. */
#ifndef KILN_OPERATOR_JOB_H
#define KILN_OPERATOR_JOB_H

#include "device/kernel.h"
#include "device/tensor_map.h"
#include "operator/family.h"

/* Launches a kernel on a one-dimensional grid. `params` is its parameter struct. With 0 blocks the kernel is only
 * compiled, for calls of other sizes. */
kiln_status kiln_job_launch(kiln_job *job, const kiln_kernel_spec *spec, int64_t blocks, const void *params);

/* Runs a child call, with the parent's options. Its operator was chosen before compiling. A tuned parent is
 * checked against a tolerance as a whole, so its children get the precision in place of the tolerance. */
kiln_status kiln_job_call(kiln_job *job, const kiln_operation *operation, const kiln_header *args);

/* The same, for a parent that can judge better than timing the child alone would. `prefer` gives an operator that
 * accepts the call, or one with no family to leave the choice open. */
typedef kiln_operator (*kiln_preference)(const kiln_call *child);
kiln_status kiln_job_call_preferring(kiln_job *job, const kiln_operation *operation, const kiln_header *args,
                                     kiln_preference prefer);

/* The same, for tokens that may be packed. The operator is the one for `padded`, the call as it would be if they were
 * not, since made-up inputs are more like that. It may be `args`. */
kiln_status kiln_job_call_packed(kiln_job *job, const kiln_operation *operation, const kiln_header *args,
                                 const kiln_header *padded, kiln_packing packing);

/* Gives the further child calls of this `run` another kiln_precision. */
void kiln_job_set_precision(kiln_job *job, int32_t precision);

/* A dense tensor in scratch memory, which lasts until this `run` returns. Its content is undefined. */
kiln_tensor kiln_job_scratch(kiln_job *job, kiln_dtype dtype, int rank, const int64_t *shape);

kiln_status kiln_job_tensor_map(kiln_job *job, tensor_map *map, const kiln_tensor *tensor, kiln_box box);

/* The operator whose `run` this is, and its call. kiln/operator.h has more functions for a job. */
kiln_operator kiln_job_operator(const kiln_job *job);
const kiln_call *kiln_job_current_call(const kiln_job *job);

#endif
