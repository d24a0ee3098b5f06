/* The operations of kiln_gemm_args, and their families. */
#ifndef KILN_OPS_GEMM_GEMM_H
#define KILN_OPS_GEMM_GEMM_H

#include "kiln/gemm.h"
#include "operator/job.h"
#include "ops/gemm/params.cuh"

enum { GEMM_B = 1, GEMM_M, GEMM_N, GEMM_K };

extern const kiln_operation kiln_gemm_operation, kiln_gemm_ragged_m_operation, kiln_gemm_ragged_k_operation;
extern const kiln_family kiln_gemm_cpu, kiln_gemm_general, kiln_gemm_fp32, kiln_gemm_sm90, kiln_gemm_repack;

extern const kiln_family kiln_gemm_ragged_m_cpu, kiln_gemm_ragged_m_general, kiln_gemm_ragged_m_sm90,
    kiln_gemm_ragged_m_repack;
extern const kiln_family kiln_gemm_ragged_k_cpu, kiln_gemm_ragged_k_general, kiln_gemm_ragged_k_sm90,
    kiln_gemm_ragged_k_repack;
extern const kiln_family kiln_gemm_sm100, kiln_gemm_ragged_m_sm100, kiln_gemm_ragged_k_sm100;

extern const kiln_family kiln_gemm_sm80, kiln_gemm_ragged_m_sm80, kiln_gemm_ragged_k_sm80;
extern const kiln_family kiln_gemm_sm89, kiln_gemm_ragged_m_sm89;
extern const kiln_family kiln_gemm_sm120, kiln_gemm_ragged_m_sm120, kiln_gemm_ragged_k_sm120;

/* Defines the family kiln_OPERATION_SUFFIX; and one for each of the three operations. */
#define KILN_GEMM_FAMILY(owner, suffix, ...)    \
  const kiln_family kiln_##owner##_##suffix = { \
      .name = #owner "_" #suffix, .operation = &kiln_##owner##_operation, __VA_ARGS__}
#define KILN_GEMM_FAMILIES(suffix, ...)                 \
  KILN_GEMM_FAMILY(gemm, suffix, __VA_ARGS__);          \
  KILN_GEMM_FAMILY(gemm_ragged_m, suffix, __VA_ARGS__); \
  KILN_GEMM_FAMILY(gemm_ragged_k, suffix, __VA_ARGS__)

/* GEMM_DENSE, GEMM_RAGGED_M or GEMM_RAGGED_K. In each, a checked call's matrices have three dimensions. */
static inline int kiln_gemm_ragged(const kiln_call *call) {
  int id = call->operation->id;
  return id == KILN_OP_GEMM_RAGGED_M ? GEMM_RAGGED_M : id == KILN_OP_GEMM_RAGGED_K ? GEMM_RAGGED_K : GEMM_DENSE;
}

/* The dimension along which the tensor cores can read a or b where it lies, given with K last: 2, 1, or 0 for none. */
int kiln_gemm_readable_axis(const kiln_call *call, const kiln_tensor *operand, bool is_a);

/* The one that it must be, if any: groups start anywhere, so no operand is read along their dimension. */
static inline int kiln_gemm_required_axis(const kiln_call *call, bool is_a) {
  return kiln_gemm_ragged(call) == GEMM_RAGGED_K ? 1 : kiln_gemm_ragged(call) == GEMM_RAGGED_M && is_a ? 2 : 0;
}

#endif
