/* Brings a GEMM to the tensor cores by first copying the operands that they cannot read: misaligned ones, fp8 and TF32
 * ones that are not dense along K, and fp32 ones that the caller lets Kiln round to 16 bits. Here every operand has K
 * as its last dimension. */
#include "ops/repack.h"
#include "ops/gemm/gemm.h"

#include <stdlib.h>

static kiln_tensor turned(kiln_tensor operand) { return kiln_tensor_transpose(operand, 1, 2); }

static bool reads_a(const kiln_call *call) {
  const kiln_gemm_args *args = kiln_call_args(call);
  return kiln_gemm_readable_axis(call, &args->a, true);
}

/* The two products' weights must also be dense along the same dimension. */
static bool reads_weights(const kiln_call *call) {
  const kiln_gemm_args *args = kiln_call_args(call);
  kiln_tensor b = turned(args->b);
  int axis = kiln_gemm_readable_axis(call, &b, false);
  kiln_tensor stored_up = axis == 1 ? args->b_up : turned(args->b_up);
  return axis && (!kiln_tensor_present(&stored_up) || kiln_tensor_mappable(&stored_up));
}

static const char *declines(const kiln_call *call, const void *config) {
  (void)config;
  const kiln_gemm_args *args = kiln_call_args(call);
  kiln_dtype dtype = kiln_call_operand_dtype(call, args->a.dtype);
  if (dtype == KILN_FLOAT32 && call->options.precision != KILN_PRECISION_TF32)
    return "fp32 operands are rounded only under a tolerance or a precision";
  if (kiln_dtype_in(dtype, KILN_FP8S) && call->target->arch < 89) return "fp8 needs sm_89";
  if (kiln_gemm_ragged(call) == GEMM_RAGGED_K && !kiln_dtype_in(dtype, KILN_HALVES))
    return "a ragged K needs 16-bit operands";
  if (dtype == KILN_FLOAT32 && kiln_tensor_present(&args->indices)) return "TF32 operands are not gathered";
  if (reads_a(call) && reads_weights(call)) return "the operands need no repacking";
  return kiln_declines_unmappable_sizes(call);
}

/* A 16-bit copy stays dense along the same dimension as its original. */
static int dense_axis_for(const kiln_call *call, const kiln_tensor *operand, bool is_a) {
  if (kiln_gemm_required_axis(call, is_a)) return kiln_gemm_required_axis(call, is_a);
  bool half = kiln_dtype_in(kiln_call_operand_dtype(call, operand->dtype), KILN_HALVES);
  return half && operand->shape[1] > 1 && llabs(operand->strides[1]) < llabs(operand->strides[2]) ? 1 : 2;
}

/* A broadcast matrix is copied once. */
static kiln_status repack(kiln_job *job, const kiln_call *call, kiln_tensor *operand, int dense_axis) {
  if (!kiln_tensor_present(operand)) return KILN_OK;
  kiln_tensor original = kiln_tensor_transpose(*operand, dense_axis, 2);
  if (original.strides[0] == 0) original.shape[0] = 1;
  kiln_tensor copy = kiln_mappable_scratch(job, &original, kiln_call_operand_dtype(call, operand->dtype));
  KILN_TRY(kiln_job_convert(job, original, copy));
  if (original.strides[0] == 0) copy.strides[0] = 0;
  copy.shape[0] = operand->shape[0];
  *operand = kiln_tensor_transpose(copy, dense_axis, 2);
  return KILN_OK;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  kiln_gemm_args gemm = *(const kiln_gemm_args *)kiln_call_args(call);
  if (!reads_a(call)) KILN_TRY(repack(job, call, &gemm.a, dense_axis_for(call, &gemm.a, true)));
  if (!reads_weights(call)) {
    kiln_tensor b = turned(gemm.b), b_up = turned(gemm.b_up);
    int dense_axis = dense_axis_for(call, &b, false);
    KILN_TRY(repack(job, call, &b, dense_axis));
    KILN_TRY(repack(job, call, &b_up, dense_axis));
    gemm.b = turned(b), gemm.b_up = turned(b_up);
  }
  return kiln_job_call_packed(job, call->operation, &gemm.header, &gemm.header, call->packing);
}

KILN_GEMM_FAMILIES(repack, .tier = KILN_TIER_TUNED, .min_arch = 80, .composite = true, .declines = declines,
                   .estimate = kiln_estimate_repacking, .run = run);
