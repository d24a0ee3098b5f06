/* As attention_repack. Its commonest work is an upstream gradient that is broadcast, as that of a sum is. */
#include "ops/repack.h"
#include "base/integer.h"
#include "ops/attention_backward/backward.h"

static const char *declines(const kiln_call *call, const void *config) {
  (void)config;
  const kiln_attention_backward_args *args = kiln_call_args(call);
  const kiln_tensor *inputs[] = {&args->q, &args->k, &args->v, &args->grad_out};
  return kiln_attention_declines_repacking(call, inputs, KILN_COUNT(inputs));
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  kiln_attention_backward_args args = *(const kiln_attention_backward_args *)kiln_call_args(call);
  kiln_dtype dtype = kiln_call_operand_dtype(call, args.q.dtype);
  KILN_TRY(kiln_attention_repack_input(job, &args.q, dtype));
  KILN_TRY(kiln_attention_repack_input(job, &args.k, dtype));
  KILN_TRY(kiln_attention_repack_input(job, &args.v, dtype));
  KILN_TRY(kiln_attention_repack_input(job, &args.grad_out, dtype));
  return kiln_job_call(job, &kiln_attention_backward_operation, &args.header);
}

const kiln_family kiln_attention_backward_repack = {
    .name = "attention_backward_repack",
    .operation = &kiln_attention_backward_operation,
    .tier = KILN_TIER_TUNED,
    .min_arch = 80,
    .composite = true,
    .declines = declines,
    .estimate = kiln_estimate_repacking,
    .run = run,
};
