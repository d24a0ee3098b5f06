/* A task takes a few queries of one head through the keys in order, so that each key is widened once for them all. */
#include "base/integer.h"
#include "base/system.h"
#include "ops/attention/attention.h"

#include <math.h>
#include <stdlib.h>

enum { QUERIES = 32 };

/* The softmax so far: `total` and `mixed` are relative to exp(peak). */
typedef struct {
  double q[ATTENTION_MAX_HEAD_SIZE], mixed[ATTENTION_MAX_HEAD_SIZE], peak, total;
} query_state;

static int64_t offset_of(const kiln_tensor *tensor, int64_t i, int64_t j, int64_t k) {
  return i * tensor->strides[0] + j * tensor->strides[1] + k * tensor->strides[2];
}

static void widen(double *row, const kiln_tensor *tensor, int64_t batch, int64_t token, int64_t head) {
  int64_t start = offset_of(tensor, batch, token, head);
  for (int i = 0; i < tensor->shape[3]; i++) row[i] = kiln_tensor_get(tensor, start + i * tensor->strides[3]);
}

static void attend(query_state *query, const double *key, const double *value, int64_t size, double scale) {
  double score = 0;
  for (int i = 0; i < size; i++) score += query->q[i] * key[i];
  score *= scale;
  if (score == -INFINITY) return;
  double peak = fmax(query->peak, score), fade = peak == query->peak ? 1 : exp(query->peak - peak),
         weight = exp(score - peak);
  for (int i = 0; i < size; i++) query->mixed[i] = query->mixed[i] * fade + weight * value[i];
  query->total = query->total * fade + weight;
  query->peak = peak;
}

static void finish(const kiln_attention_args *args, const query_state *query, int64_t batch, int64_t token,
                   int64_t head) {
  int64_t start = offset_of(&args->out, batch, token, head);
  for (int i = 0; i < args->out.shape[3]; i++)
    kiln_tensor_set(&args->out, start + i * args->out.strides[3],
                    query->total == 0 ? 0 : query->mixed[i] / query->total);
  if (kiln_tensor_present(&args->lse))
    kiln_tensor_set(&args->lse, offset_of(&args->lse, batch, head, token), query->peak + log(query->total));
}

static kiln_status attend_queries(void *data, int64_t index) {
  const kiln_call *call = data;
  const kiln_attention_args *args = kiln_call_args(call);
  const int64_t *size = call->size, tiles = kiln_ceil_div(size[ATTENTION_S], QUERIES);
  int64_t batch = index / tiles / size[ATTENTION_H], head = index / tiles % size[ATTENTION_H];
  int64_t key_head = head / (size[ATTENTION_H] / size[ATTENTION_G]);
  int64_t first = index % tiles * QUERIES, count = kiln_min(QUERIES, size[ATTENTION_S] - first);

  query_state *queries = calloc(QUERIES, sizeof *queries);
  if (!queries) return KILN_NO_MEMORY();
  for (int i = 0; i < count; i++) {
    widen(queries[i].q, &args->q, batch, first + i, head);
    queries[i].peak = -INFINITY;
  }
  for (int64_t token = 0; token < size[ATTENTION_T]; token++) {
    int64_t blind = args->causal ? kiln_max(0, token - (size[ATTENTION_T] - size[ATTENTION_S]) - first) : 0;
    if (blind >= count) break;
    if (kiln_tensor_present(&args->mask) && kiln_tensor_get(&args->mask, offset_of(&args->mask, batch, token, 0)) == 0)
      continue;
    double key[ATTENTION_MAX_HEAD_SIZE] = {0}, value[ATTENTION_MAX_HEAD_SIZE] = {0};
    widen(key, &args->k, batch, token, key_head);
    widen(value, &args->v, batch, token, key_head);
    for (int64_t i = blind; i < count; i++) attend(&queries[i], key, value, size[ATTENTION_D], args->scale);
  }
  for (int i = 0; i < count; i++) finish(args, &queries[i], batch, first + i, head);
  free(queries);
  return KILN_OK;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  int64_t count = call->size[ATTENTION_B] * call->size[ATTENTION_H] * kiln_ceil_div(call->size[ATTENTION_S], QUERIES);
  return kiln_parallel_for(count, kiln_threads_for(kiln_call_flops(call)), attend_queries, (void *)call);
}

const kiln_family kiln_attention_cpu = {
    .name = "attention_cpu", .operation = &kiln_attention_operation, .tier = KILN_TIER_CPU, .run = run};
