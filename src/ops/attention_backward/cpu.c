/* A task takes one key head of one sequence, with the query heads that share it. */
#include "ops/attention/cpu.h"
#include "base/integer.h"
#include "base/system.h"
#include "ops/attention_backward/backward.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
  attention_problem problem;
  attention_gradients grad;
} work;

/* A task's keys, values and their gradients: a row of each for every key. */
typedef struct {
  double *k, *v, *grad_k, *grad_v;
} key_rows;

static double dot(const double *a, const double *b, int size) {
  double sum = 0;
  for (int i = 0; i < size; i++) sum += a[i] * b[i];
  return sum;
}

static void pass_back(const work *w, const kiln_sequence *s, key_rows rows, int64_t head, int64_t query) {
  const attention_problem *p = &w->problem;
  int size = p->head_size;
  double q[ATTENTION_MAX_HEAD_SIZE], out[ATTENTION_MAX_HEAD_SIZE], grad_out[ATTENTION_MAX_HEAD_SIZE];
  double grad_q[ATTENTION_MAX_HEAD_SIZE] = {0}, bias = 0;
  kiln_attention_read(&p->q, s->batch, query, head, q, size);
  kiln_attention_read(&p->out, s->batch, query, head, out, size);
  kiln_attention_read(&w->grad.out, s->batch, query, head, grad_out, size);
  double delta = dot(out, grad_out, size), lse = kiln_attention_get(&p->lse, s->batch, query, head, 0);

  for (int64_t key = s->first_key; key < s->key_end && lse != -INFINITY; key++) {
    if (!kiln_sequence_sees(p, s, head, query, key, &bias)) continue;
    int64_t at = (key - s->first_key) * size;
    double score = kiln_attention_score(p, q, rows.k + at), weight = exp(score + bias - lse);
    double squashed = p->exact_softcap > 0 ? score / p->exact_softcap : 0;
    double slope = weight * (dot(grad_out, rows.v + at, size) - delta) * (1 - squashed * squashed) * p->exact_scale;
    for (int i = 0; i < size; i++) {
      grad_q[i] += slope * rows.k[at + i];
      rows.grad_k[at + i] += slope * q[i];
      rows.grad_v[at + i] += weight * grad_out[i];
    }
  }
  kiln_attention_write(&w->grad.q, s->batch, query, head, grad_q, size);
}

static kiln_status pass_head_back(void *data, int64_t index) {
  const work *w = data;
  const attention_problem *p = &w->problem;
  const attention_gradients *grad = &w->grad;
  kiln_sequence s = kiln_sequence_at(p, index / p->key_heads);
  int64_t key_head = index % p->key_heads, keys = kiln_max(s.key_end - s.first_key, 0), size = p->head_size;
  double *memory = calloc(4 * keys * size + 1, sizeof *memory);
  if (!memory) return KILN_NO_MEMORY();
  key_rows rows = {memory, memory + keys * size, memory + 2 * keys * size, memory + 3 * keys * size};
  for (int64_t i = 0; i < keys; i++) {
    kiln_attention_read(&p->k, s.batch, s.first_key + i, key_head, rows.k + i * size, p->head_size);
    kiln_attention_read(&p->v, s.batch, s.first_key + i, key_head, rows.v + i * size, p->head_size);
  }
  for (int64_t head = key_head * p->group; head < kiln_min((key_head + 1) * p->group, p->heads); head++) {
    for (int64_t query = s.first_query; query < s.query_end; query++) pass_back(w, &s, rows, head, query);
  }
  for (int64_t i = 0; i < keys; i++) {
    kiln_attention_write(&grad->k, s.batch, s.first_key + i, key_head, rows.grad_k + i * size, p->head_size);
    kiln_attention_write(&grad->v, s.batch, s.first_key + i, key_head, rows.grad_v + i * size, p->head_size);
  }
  free(memory);
  return KILN_OK;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  work w = {kiln_attention_backward_problem(call), kiln_attention_gradients(call)};
  int64_t count = kiln_sequence_count(&w.problem) * w.problem.key_heads;
  return kiln_parallel_for(count, kiln_threads_for(kiln_call_flops(call)), pass_head_back, &w);
}

const kiln_family kiln_attention_backward_cpu = {.name = "attention_backward_cpu",
                                                 .operation = &kiln_attention_backward_operation,
                                                 .tier = KILN_TIER_CPU,
                                                 .run = run};
