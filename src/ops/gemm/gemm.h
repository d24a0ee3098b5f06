/* The operation of kiln_gemm_args, and its families. */
#ifndef KILN_OPS_GEMM_GEMM_H
#define KILN_OPS_GEMM_GEMM_H

#include "kiln/gemm.h"
#include "operator/job.h"

enum { GEMM_B = 1, GEMM_M, GEMM_N, GEMM_K, GEMM_K_BLOCKS, GEMM_N_BLOCKS };

extern const kiln_operation kiln_gemm_operation;
extern const kiln_family kiln_gemm_cpu, kiln_gemm_general, kiln_gemm_fp32, kiln_gemm_sm90, kiln_gemm_repack;

/* Whether the Hopper family can read an operand, given with K last, where it lies. */
bool kiln_gemm_sm90_reads(const kiln_call *call, const kiln_tensor *operand);

#endif
