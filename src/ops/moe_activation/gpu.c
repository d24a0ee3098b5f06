/* Both GPU families of each operation. The tuned ones move whole vectors. */
#include "base/integer.h"
#include "ops/activation.h"
#include "ops/layout.h"
#include "ops/moe_activation/activation.h"
#include "ops/moe_activation/params.cuh"

enum { THREADS = 256, VECTOR = 4 };

static activated_array array_of(const kiln_tensor *tensor) {
  return (activated_array){tensor->data, tensor->strides[0], tensor->strides[1]};
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  kiln_moe_activation_backward_args args = kiln_moe_activation_terms(call);
  activated_params params = {.pre = array_of(&args.pre),
                             .grad_out = array_of(&args.grad_out),
                             .weights = array_of(&args.router_weights),
                             .offsets = array_of(&args.expert_offsets),
                             .wide = array_of(&args.grad_pre),
                             .postact = array_of(&args.weighted_postact),
                             .sums = array_of(&args.grad_router_weights),
                             .rows = call->size[ACTIVATED_R],
                             .columns = call->size[ACTIVATED_I],
                             .offset_count = kiln_tensor_elements(&args.expert_offsets)};
  kiln_activation activation = (kiln_activation)args.activation;
  int layout = !kiln_activation_gated(activation) ? UNGATED : args.gate_up_layout ? GATES_INTERLEAVED : GATES_FIRST;
  bool tuned = kiln_job_operator(job).family->tier == KILN_TIER_TUNED;
  bool precise = !tuned || args.grad_pre.dtype == KILN_FLOAT32 || args.weighted_postact.dtype == KILN_FLOAT32;
  kiln_kernel_spec kernel = {
      .file = "ops/moe_activation/rows.cu",
      .entry = "moe_activation",
      .threads = THREADS,
      .blocks_per_sm = precise ? 2 : 4,
      .starts_early = true,
      .defines = {
          {"ACTIVATION", kiln_activation_of_gate(activation)},
          {"PRE_LAYOUT", layout},
          {"WIDE_LAYOUT", layout == UNGATED || kiln_tensor_present(&args.grad_out) ? layout : GATES_INTERLEAVED},
          {"PRE_DTYPE", args.pre.dtype},
          {"GRAD_DTYPE", args.grad_out.dtype},
          {"WEIGHT_DTYPE", args.router_weights.dtype},
          {"OFFSET_DTYPE", args.expert_offsets.dtype},
          {"WIDE_DTYPE", args.grad_pre.dtype},
          {"POSTACT_DTYPE", args.weighted_postact.dtype},
          {"VECTOR", tuned ? VECTOR : 1},
          {"PRECISE", precise}}};
  return kiln_job_launch(job, &kernel, kiln_looping_blocks(call, kiln_ceil_div(params.rows, THREADS / WARP)), &params);
}

static const char *declines(const kiln_call *call, const void *config) {
  (void)config;
  kiln_moe_activation_backward_args args = kiln_moe_activation_terms(call);
  const kiln_tensor *matrices[] = {&args.pre, &args.grad_out, &args.grad_pre, &args.weighted_postact};
  bool whole = call->size[ACTIVATED_I] % VECTOR == 0;
  for (int i = 0; i < KILN_COUNT(matrices); i++)
    whole &= !kiln_tensor_present(matrices[i]) || kiln_tensor_vectorizable(matrices[i], 1);
  return whole ? NULL : "it needs rows of whole, aligned vectors";
}

KILN_STREAMING_FAMILIES(moe_activation, vector, declines, run);
KILN_STREAMING_FAMILIES(moe_activation_backward, vector, declines, run);
