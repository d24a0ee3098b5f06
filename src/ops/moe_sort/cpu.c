#include "ops/moe_sort/sort.h"

#include <math.h>

static int64_t place(const kiln_tensor *tensor, int64_t index) {
  return kiln_tensor_offset(tensor, tensor->rank, index);
}

/* Skipped pairs sort as one more expert's. */
static int bucket_of(const kiln_moe_sort_args *args, int64_t pair) {
  double id = kiln_tensor_get(&args->expert_ids, place(&args->expert_ids, pair));
  return (int)(id >= 0 && id < (double)args->experts ? id : (double)args->experts);
}

static kiln_status sort(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  const kiln_moe_sort_args *args = kiln_call_args(call);
  int next[MOE_MAX_EXPERTS + 2] = {0};
  for (int64_t pair = 0; pair < call->size[SORT_R]; pair++) next[bucket_of(args, pair) + 1]++;
  for (int e = 0; e <= args->experts; e++) {
    kiln_tensor_set(&args->expert_offsets, place(&args->expert_offsets, e), next[e]);
    next[e + 1] += next[e];
  }
  for (int64_t pair = 0; pair < call->size[SORT_R]; pair++) {
    int bucket = bucket_of(args, pair), row = next[bucket]++;
    bool kept = bucket < args->experts;
    int64_t token = pair / call->size[SORT_K];
    double weight = kiln_tensor_get(&args->expert_weights, place(&args->expert_weights, pair));
    kiln_tensor_set(&args->rows, place(&args->rows, pair), kept ? row : -1);
    kiln_tensor_set(&args->token_indices, place(&args->token_indices, row), kept ? (double)token : -1);
    kiln_tensor_set(&args->router_weights, place(&args->router_weights, row), kept ? weight : 0);
  }
  return KILN_OK;
}

static kiln_status add_up(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  const kiln_moe_offsets_args *args = kiln_call_args(call);
  double total = 0;
  for (int64_t e = 0; e <= call->size[SORT_E]; e++) {
    kiln_tensor_set(&args->expert_offsets, place(&args->expert_offsets, e), total);
    if (e < call->size[SORT_E])
      total = fmin(total + fmax(kiln_tensor_get(&args->counts, place(&args->counts, e)), 0), MOE_MAX_ROWS);
  }
  return KILN_OK;
}

static kiln_status unsort(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  const kiln_moe_unsort_args *args = kiln_call_args(call);
  for (int64_t pair = 0; pair < call->size[UNSORT_P]; pair++) {
    int64_t row = ((const int32_t *)args->rows.data)[place(&args->rows, pair)];
    bool kept = row >= 0 && row < call->size[UNSORT_R];
    kiln_tensor_set(&args->out, place(&args->out, pair),
                    kept ? kiln_tensor_get(&args->values, place(&args->values, row)) : 0);
  }
  return KILN_OK;
}

const kiln_family kiln_moe_sort_cpu = {
    .name = "moe_sort_cpu", .operation = &kiln_moe_sort_operation, .tier = KILN_TIER_CPU, .run = sort};

const kiln_family kiln_moe_offsets_cpu = {
    .name = "moe_offsets_cpu", .operation = &kiln_moe_offsets_operation, .tier = KILN_TIER_CPU, .run = add_up};

const kiln_family kiln_moe_unsort_cpu = {
    .name = "moe_unsort_cpu", .operation = &kiln_moe_unsort_operation, .tier = KILN_TIER_CPU, .run = unsort};
