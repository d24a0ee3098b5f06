/* The operation of kiln_gemm_args, and its families. */
#ifndef KILN_OPS_GEMM_GEMM_H
#define KILN_OPS_GEMM_GEMM_H

#include "kiln/operations.h"
#include "operator/job.h"

enum { GEMM_B = 1, GEMM_M, GEMM_N, GEMM_K };

extern const kiln_operation kiln_gemm_operation;
extern const kiln_family kiln_gemm_cpu, kiln_gemm_general, kiln_gemm_sm90, kiln_gemm_repack;

/* Whether the Hopper family can read a or b where it lies. */
bool kiln_gemm_sm90_reads(const kiln_tensor *operand);

#endif
