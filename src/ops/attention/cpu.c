/* A task takes a few queries of one head through the keys in order, so that each key is widened once for them all. */
#include "ops/attention/cpu.h"

#include "base/integer.h"
#include "base/system.h"

#include <math.h>
#include <stdlib.h>

enum { QUERIES = 32 };

static int64_t clamped(const attention_tensor *list, int64_t index, int64_t most) {
  return kiln_min(kiln_max((int64_t)kiln_attention_get(list, index, 0, 0, 0), 0), most);
}

kiln_sequence kiln_sequence_at(const attention_problem *p, int64_t index) {
  kiln_sequence s = {.batch = p->spans ? 0 : index, .query_end = p->queries, .key_end = p->keys};
  if (p->spans && index > 0) {
    s.first_query = clamped(&p->query_offsets, index - 1, p->queries);
    s.first_key = clamped(&p->key_offsets, index - 1, p->keys);
  }
  if (index < p->spans - 1) {
    s.query_end = clamped(&p->query_offsets, index, p->queries);
    s.key_end = clamped(&p->key_offsets, index, p->keys);
  }
  if (p->lengths.dtype) s.key_end = kiln_min(clamped(&p->lengths, index, p->keys) + p->appended, p->keys);
  if (p->starts.dtype) s.first_key = clamped(&p->starts, index, p->keys);
  if (p->spans && (index == 0 || index == p->spans - 1)) s.unpaired = true;
  return s;
}

bool kiln_sequence_sees(const attention_problem *p, const kiln_sequence *s, int64_t head, int64_t query, int64_t key,
                        double *bias) {
  int64_t ahead = (key - s->key_end) - (query - s->query_end);
  if (s->unpaired || ahead > p->right || -ahead > p->left) return false;
  if (p->mask.dtype && kiln_attention_get(&p->mask, s->batch, key, 0, 0) == 0) return false;
  *bias = p->score_mask.dtype ? kiln_attention_get(&p->score_mask, s->batch, query, head, key) : 0;
  if (p->score_mask.dtype == BOOL8) *bias = *bias == 0 ? -INFINITY : 0;
  return *bias != -INFINITY;
}

double kiln_attention_score(const attention_problem *p, const double *query, const double *key) {
  double score = 0;
  for (int i = 0; i < p->head_size; i++) score += query[i] * key[i];
  score *= p->exact_scale;
  return p->exact_softcap > 0 ? p->exact_softcap * tanh(score / p->exact_softcap) : score;
}

void kiln_attention_read(const attention_tensor *t, int64_t batch, int64_t token, int64_t head, double *row,
                         int count) {
  for (int i = 0; i < count; i++) row[i] = kiln_attention_get(t, batch, token, head, i);
}

void kiln_attention_write(const attention_tensor *t, int64_t batch, int64_t token, int64_t head, const double *row,
                          int count) {
  int64_t start = batch * t->batch + token * t->token + head * t->head;
  for (int i = 0; i < count; i++) kiln_store(t->data, t->dtype, start + i * t->channel, row[i]);
}

bool kiln_attention_find_page(const attention_problem *p, int64_t *batch, int64_t *key) {
  if (!p->pages.dtype) return true;
  *batch = (int64_t)kiln_attention_get(&p->pages, *batch, *key / p->page_size, 0, 0);
  *key %= p->page_size;
  return *batch >= 0 && *batch < p->page_count;
}

/* The softmax so far: `total` and `mixed` are relative to exp(peak). */
typedef struct {
  double q[ATTENTION_MAX_HEAD_SIZE], mixed[ATTENTION_MAX_HEAD_SIZE], peak, total;
} query_state;

static void attend(query_state *query, double score, const double *value, int size) {
  if (score == -INFINITY) return;
  double peak = fmax(query->peak, score), fade = peak == query->peak ? 1 : exp(query->peak - peak),
         weight = exp(score - peak);
  for (int i = 0; i < size; i++) query->mixed[i] = query->mixed[i] * fade + weight * value[i];
  query->total = query->total * fade + weight;
  query->peak = peak;
}

static void attend_tile(const attention_problem *p, const kiln_sequence *s, int64_t head, int64_t first,
                        query_state *queries) {
  int64_t count = kiln_min(QUERIES, s->query_end - first), position = first + s->key_end - s->query_end;
  for (int i = 0; i < count; i++) {
    queries[i] = (query_state){.peak = -INFINITY};
    kiln_attention_read(&p->q, s->batch, first + i, head, queries[i].q, p->head_size);
  }
  int64_t end = kiln_min(s->key_end, position + count + p->right);
  for (int64_t token = kiln_max(s->first_key, position - p->left); token < end; token++) {
    double key[ATTENTION_MAX_HEAD_SIZE] = {0}, value[ATTENTION_MAX_HEAD_SIZE] = {0}, bias = 0;
    int64_t page = s->batch, slot = token;
    if (kiln_attention_find_page(p, &page, &slot)) {
      kiln_attention_read(&p->k, page, slot, head / p->group, key, p->head_size);
      kiln_attention_read(&p->v, page, slot, head / p->group, value, p->head_size);
    }
    for (int i = 0; i < count; i++) {
      if (kiln_sequence_sees(p, s, head, first + i, token, &bias))
        attend(&queries[i], kiln_attention_score(p, queries[i].q, key) + bias, value, p->head_size);
    }
  }
  for (int i = 0; i < count; i++) {
    query_state *query = &queries[i];
    for (int c = 0; c < p->head_size && query->total != 0; c++) query->mixed[c] /= query->total;
    double lse = query->peak + log(query->total);
    kiln_attention_write(&p->out, s->batch, first + i, head, query->mixed, p->head_size);
    if (p->lse.dtype) kiln_attention_write(&p->lse, s->batch, first + i, head, &lse, 1);
  }
}

/* As many tasks share a head as an average sequence has tiles. */
static int64_t tasks_per_head(const attention_problem *p) {
  return kiln_ceil_div(p->queries, QUERIES * kiln_max(p->spans - 2, 1));
}

static kiln_status attend_tiles(void *data, int64_t index) {
  const attention_problem *p = data;
  int64_t tasks = tasks_per_head(p);
  kiln_sequence s = kiln_sequence_at(p, index / tasks / p->heads);
  query_state *queries = malloc(QUERIES * sizeof *queries);
  if (!queries) return KILN_NO_MEMORY();
  for (int64_t first = s.first_query + index % tasks * QUERIES; first < s.query_end; first += tasks * QUERIES)
    attend_tile(p, &s, index / tasks % p->heads, first, queries);
  free(queries);
  return KILN_OK;
}

kiln_status kiln_attention_compute(const attention_problem *p) {
  int threads = kiln_threads_for(4 * kiln_attention_pairs(p) * p->head_size);
  return kiln_parallel_for(kiln_sequence_count(p) * p->heads * tasks_per_head(p), threads, attend_tiles, (void *)p);
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  attention_problem problem = kiln_attention_problem(kiln_call_args(call));
  return kiln_attention_compute(&problem);
}

const kiln_family kiln_attention_cpu = {
    .name = "attention_cpu", .operation = &kiln_attention_operation, .tier = KILN_TIER_CPU, .run = run};
