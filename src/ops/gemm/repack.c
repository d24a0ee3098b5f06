/* Brings a GEMM to the tensor cores by first copying the operands that they cannot read: misaligned ones, and fp32
 * ones that the caller lets Kiln round. */
#include "ops/repack.h"
#include "ops/gemm/gemm.h"

#include <stdlib.h>

static const char *declines(const kiln_call *call, const void *config) {
  (void)config;
  const kiln_gemm_args *args = kiln_call_args(call);
  if (kiln_call_operand_dtype(call, args->a.dtype) == KILN_FLOAT32)
    return "fp32 operands are rounded only under a tolerance, or a precision of fp16 or bf16";
  if (!kiln_dtype_in(args->a.dtype, KILN_FLOATS) || kiln_tensor_present(&args->b_up))
    return "it copies only one pair of float operands";
  if (kiln_gemm_sm90_reads(call, &args->a) && kiln_gemm_sm90_reads(call, &args->b))
    return "the operands need no repacking";
  return kiln_declines_unmappable_sizes(call);
}

/* The copy is dense along the same dimension as the original, and a broadcast matrix is copied once. */
static kiln_status repack(kiln_job *job, const kiln_call *call, kiln_tensor *operand, kiln_dtype dtype) {
  if (kiln_gemm_sm90_reads(call, operand)) return KILN_OK;
  int dense_axis = operand->shape[1] > 1 && llabs(operand->strides[1]) < llabs(operand->strides[2]) ? 1 : 2;
  kiln_tensor original = kiln_tensor_transpose(*operand, dense_axis, 2);
  if (original.strides[0] == 0) original.shape[0] = 1;
  kiln_tensor copy = kiln_mappable_scratch(job, &original, dtype);
  KILN_TRY(kiln_job_convert(job, original, copy));
  if (original.strides[0] == 0) copy.strides[0] = 0;
  copy.shape[0] = operand->shape[0];
  *operand = kiln_tensor_transpose(copy, dense_axis, 2);
  return KILN_OK;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  kiln_gemm_args gemm = *(const kiln_gemm_args *)kiln_call_args(call);
  kiln_dtype dtype = kiln_call_operand_dtype(call, gemm.a.dtype);
  KILN_TRY(repack(job, call, &gemm.a, dtype));
  KILN_TRY(repack(job, call, &gemm.b, dtype));
  return kiln_job_call(job, &kiln_gemm_operation, &gemm.header);
}

const kiln_family kiln_gemm_repack = {
    .name = "gemm_repack",
    .operation = &kiln_gemm_operation,
    .tier = KILN_TIER_TUNED,
    .min_arch = 90,
    .max_arch = 90,
    .composite = true,
    .declines = declines,
    .estimate = kiln_estimate_repacking,
    .run = run,
};
