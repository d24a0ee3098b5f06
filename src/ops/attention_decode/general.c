/* Appending, for every GPU family; and the family that follows it with attention's general kernel. */
#include "ops/attention_decode/decode.h"
#include "ops/layout.h"

kiln_status kiln_decode_append(kiln_job *job, const kiln_call *call, attention_problem *problem) {
  const kiln_attention_decode_args *args = kiln_call_args(call);
  bool rotates = kiln_tensor_present(&args->cos);
  append_params params = kiln_decode_append_params(
      call, rotates ? kiln_job_scratch(job, args->q.dtype, args->q.rank, args->q.shape) : (kiln_tensor){0});
  *problem = params.problem;
  if (rotates) problem->q = params.rotated_q;
  if (!kiln_tensor_present(&args->k_new)) return KILN_OK;

  kiln_kernel_spec kernel = {.file = "ops/attention_decode/append.cu",
                             .entry = "attention_decode_append",
                             .threads = 128,
                             .starts_early = true,
                             .defines = {{"DTYPE", args->q.dtype}}};
  const int64_t *size = call->size;
  int64_t rows = size[DECODE_N] * size[DECODE_G] + rotates * size[DECODE_S] * size[DECODE_H];
  return kiln_job_launch(job, &kernel, kiln_looping_blocks(call, size[DECODE_B] * rows), &params);
}

static int64_t tile(const void *config, int dimension) {
  (void)config;
  return dimension == DECODE_T ? ATTENTION_GENERAL_KEYS : 0;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  attention_problem problem;
  KILN_TRY(kiln_decode_append(job, call, &problem));
  return kiln_attention_launch_general(job, call, &problem);
}

const kiln_family kiln_attention_decode_general = {.name = "attention_decode_general",
                                                   .operation = &kiln_attention_decode_operation,
                                                   .tier = KILN_TIER_GENERAL,
                                                   .tile = tile,
                                                   .run = run};
