/* Both GPU families of each operation. A general block is one warp, which leaves shared memory for the most experts. */
#include "base/integer.h"
#include "ops/layout.h"
#include "ops/moe_sort/sort.h"

enum { TUNED_WARPS = 8, TUNED_EXPERTS = 1024, LEAST_WARP_PAIRS = 2 * WARP, MOST_CHUNKS = 128 };

static bool is_tuned(const kiln_job *job) { return kiln_job_operator(job).family->tier == KILN_TIER_TUNED; }
static int warps_of(const kiln_job *job) { return is_tuned(job) ? TUNED_WARPS : 1; }

static sort_array array_of(const kiln_tensor *tensor) {
  return (sort_array){tensor->data, kiln_strided(tensor, tensor->rank)};
}

static kiln_status sort_pass(kiln_job *job, const kiln_moe_sort_args *args, const sort_params *params, int warps,
                             bool places) {
  int buckets = 1 + (is_tuned(job) ? TUNED_EXPERTS : MOE_MAX_EXPERTS);
  kiln_kernel_spec kernel = {.file = "ops/moe_sort/sort.cu",
                             .entry = "moe_sort",
                             .threads = warps * WARP,
                             .shared_bytes = (warps + 1) * buckets * (int)sizeof(u32),
                             .starts_early = true,
                             .defines = {{"ID_DTYPE", args->expert_ids.dtype},
                                         {"WEIGHT_DTYPE", places ? args->expert_weights.dtype : ABSENT},
                                         {"BUCKETS", buckets},
                                         {"PLACES", places}}};
  return kiln_job_launch(job, &kernel, places || params->chunks > 1 ? params->chunks : 0, params);
}

static kiln_status run_moe_sort(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_moe_sort_args *args = kiln_call_args(call);
  int64_t pairs = call->size[SORT_R], warps = warps_of(job);
  int64_t warp_pairs = kiln_max(kiln_round_up(kiln_ceil_div(pairs, MOST_CHUNKS * warps), WARP), LEAST_WARP_PAIRS);
  int64_t chunks = kiln_max(kiln_ceil_div(pairs, warps * warp_pairs), 1);
  sort_params params = {.ids = array_of(&args->expert_ids),
                        .weights = array_of(&args->expert_weights),
                        .rows = array_of(&args->rows),
                        .offsets = array_of(&args->expert_offsets),
                        .tokens = array_of(&args->token_indices),
                        .sorted_weights = array_of(&args->router_weights),
                        .chunk_counts = kiln_job_workspace(job, chunks * call->size[SORT_BOUNDS] * sizeof(u32)),
                        .pairs = (int)pairs,
                        .top_k = (int)call->size[SORT_K],
                        .experts = (int)args->experts,
                        .chunks = (int)chunks,
                        .warp_pairs = (int)warp_pairs};
  KILN_TRY(sort_pass(job, args, &params, (int)warps, false));
  return sort_pass(job, args, &params, (int)warps, true);
}

static kiln_status run_moe_offsets(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_moe_offsets_args *args = kiln_call_args(call);
  offsets_params params = {array_of(&args->counts), array_of(&args->expert_offsets), (int)call->size[SORT_E]};
  kiln_kernel_spec kernel = {.file = "ops/moe_sort/offsets.cu",
                             .entry = "moe_offsets",
                             .threads = warps_of(job) * WARP,
                             .shared_bytes = (MOE_MAX_EXPERTS + 1) * (int)sizeof(u32),
                             .starts_early = true,
                             .defines = {{"DTYPE", args->counts.dtype}}};
  return kiln_job_launch(job, &kernel, 1, &params);
}

static kiln_status run_moe_unsort(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_moe_unsort_args *args = kiln_call_args(call);
  unsort_params params = {array_of(&args->values), array_of(&args->rows), array_of(&args->out),
                          (int)call->size[UNSORT_P], (int)call->size[UNSORT_R]};
  kiln_kernel_spec kernel = {.file = "ops/moe_sort/unsort.cu",
                             .entry = "moe_unsort",
                             .threads = warps_of(job) * WARP,
                             .starts_early = true,
                             .defines = {{"DTYPE", args->out.dtype}}};
  return kiln_job_launch(job, &kernel, kiln_ceil_div(params.pairs, kernel.threads), &params);
}

static const char *declines_sort(const kiln_call *call, const void *config) {
  (void)config;
  return call->size[SORT_E] <= TUNED_EXPERTS ? NULL : "it takes at most 1024 experts";
}

KILN_STREAMING_FAMILIES(moe_sort, warps, declines_sort, run_moe_sort);
KILN_STREAMING_FAMILIES(moe_offsets, warps, NULL, run_moe_offsets);
KILN_STREAMING_FAMILIES(moe_unsort, warps, NULL, run_moe_unsort);
