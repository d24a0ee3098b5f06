/* Brings attention to the tensor cores by way of copies: of inputs that are not aligned, and of fp32 inputs that
 * the caller lets Kiln round. */
#include "ops/repack.h"
#include "base/integer.h"
#include "ops/attention/tiled.h"

kiln_status kiln_attention_repack_input(kiln_job *job, kiln_tensor *input, kiln_dtype dtype) {
  if (kiln_tiled_reads(input)) return KILN_OK;
  kiln_tensor original = *input;
  *input = kiln_mappable_scratch(job, &original, dtype);
  return kiln_job_convert(job, original, *input);
}

const char *kiln_attention_declines_repacking(const kiln_call *call, const kiln_tensor *const *inputs, int count) {
  if (!kiln_dtype_in(kiln_call_operand_dtype(call, inputs[0]->dtype), KILN_HALVES))
    return "fp32 inputs are rounded only under a tolerance, or a precision of fp16 or bf16";
  bool needed = false;
  for (int i = 0; i < count; i++) {
    if (kiln_tensor_elements(inputs[i]) == 0 || inputs[i]->shape[0] > KILN_MAX_MAPPED_SIZE)
      return "a size is 0, or too large to copy";
    needed |= !kiln_tiled_reads(inputs[i]);
  }
  return needed ? NULL : "the tensors need no repacking";
}

static const char *declines(const kiln_call *call, const void *config) {
  (void)config;
  const kiln_attention_args *args = kiln_call_args(call);
  const kiln_tensor *inputs[] = {&args->q, &args->k, &args->v};
  return kiln_attention_declines_repacking(call, inputs, KILN_COUNT(inputs));
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  kiln_attention_args args = *(const kiln_attention_args *)kiln_call_args(call);
  kiln_dtype dtype = kiln_call_operand_dtype(call, args.q.dtype);
  KILN_TRY(kiln_attention_repack_input(job, &args.q, dtype));
  KILN_TRY(kiln_attention_repack_input(job, &args.k, dtype));
  KILN_TRY(kiln_attention_repack_input(job, &args.v, dtype));
  return kiln_job_call_packed(job, &kiln_attention_operation, &args.header, &args.header, call->packing);
}

const kiln_family kiln_attention_repack = {
    .name = "attention_repack",
    .operation = &kiln_attention_operation,
    .tier = KILN_TIER_TUNED,
    .min_arch = 80,
    .composite = true,
    .declines = declines,
    .estimate = kiln_estimate_repacking,
    .run = run,
};
