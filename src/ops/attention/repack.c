/* Brings attention to the tensor cores by way of copies: of inputs that TMA cannot address, and of fp32 inputs that
 * the caller lets Kiln round. */
#include "ops/repack.h"
#include "ops/attention/attention.h"

static bool readable(const kiln_tensor *input) {
  return kiln_dtype_in(input->dtype, KILN_HALVES) && kiln_attention_sm90_addresses(input);
}

static const char *declines(const kiln_call *call, const void *config) {
  (void)config;
  const kiln_attention_args *args = kiln_call_args(call);
  if (kiln_call_operand_dtype(call, args->q.dtype) == KILN_FLOAT32)
    return "fp32 inputs are rounded only under a tolerance, or a precision of fp16 or bf16";
  if (readable(&args->q) && readable(&args->k) && readable(&args->v)) return "the tensors need no repacking";
  return kiln_declines_unmappable_sizes(call);
}

static kiln_status repack(kiln_job *job, kiln_tensor *input, kiln_dtype dtype) {
  if (readable(input)) return KILN_OK;
  kiln_tensor original = *input;
  *input = kiln_mappable_scratch(job, &original, dtype);
  return kiln_job_convert(job, original, *input);
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_attention_args *args = kiln_call_args(call);
  kiln_attention_args attention = *args;
  kiln_dtype dtype = kiln_call_operand_dtype(call, args->q.dtype);
  KILN_TRY(repack(job, &attention.q, dtype));
  KILN_TRY(repack(job, &attention.k, dtype));
  KILN_TRY(repack(job, &attention.v, dtype));
  return kiln_job_call(job, &kiln_attention_operation, &attention.header);
}

const kiln_family kiln_attention_repack = {
    .name = "attention_repack",
    .operation = &kiln_attention_operation,
    .tier = KILN_TIER_TUNED,
    .min_arch = 90,
    .max_arch = 90,
    .composite = true,
    .declines = declines,
    .estimate = kiln_estimate_repacking,
    .run = run,
};
