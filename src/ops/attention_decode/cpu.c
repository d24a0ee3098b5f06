#include "ops/attention/cpu.h"
#include "base/integer.h"
#include "ops/attention_decode/decode.h"

#include <stdlib.h>

static void rotate(const append_params *a, double *row, int64_t position) {
  for (int64_t pair = 0; pair < a->pairs; pair++) {
    double *x = &row[a->interleaved ? 2 * pair : pair], *y = x + (a->interleaved ? 1 : a->pairs), before = *x;
    double cosine = kiln_attention_get(&a->cos, position, pair, 0, 0);
    double sine = kiln_attention_get(&a->sin, position, pair, 0, 0);
    *x = before * cosine - *y * sine;
    *y = before * sine + *y * cosine;
  }
}

static void append(const append_params *a, int64_t batch) {
  const attention_problem *p = &a->problem;
  int64_t length = kiln_max((int64_t)kiln_attention_get(&p->lengths, batch, 0, 0, 0), 0);
  double row[ATTENTION_MAX_HEAD_SIZE] = {0};
  for (int64_t token = 0; token < kiln_min(p->appended, p->keys - length); token++) {
    int64_t page = batch, slot = length + token;
    if (!kiln_attention_find_page(p, &page, &slot)) continue;
    for (int head = 0; head < p->key_heads; head++) {
      kiln_attention_read(&a->k_new, batch, token, head, row, p->head_size);
      rotate(a, row, length + token);
      kiln_attention_write(&p->k, page, slot, head, row, p->head_size);
      kiln_attention_read(&a->v_new, batch, token, head, row, p->head_size);
      kiln_attention_write(&p->v, page, slot, head, row, p->head_size);
    }
  }
  for (int64_t token = 0; token < p->queries && a->rotated_q.dtype; token++) {
    for (int head = 0; head < p->heads; head++) {
      kiln_attention_read(&p->q, batch, token, head, row, p->head_size);
      rotate(a, row, kiln_max(kiln_min(length + token * a->query_step, p->keys - 1), 0));
      kiln_attention_write(&a->rotated_q, batch, token, head, row, p->head_size);
    }
  }
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  const kiln_attention_decode_args *args = kiln_call_args(call);
  kiln_tensor rotated_q = {0};
  if (kiln_tensor_present(&args->cos)) {
    void *data = calloc(kiln_tensor_elements(&args->q), kiln_dtype_size(args->q.dtype));
    if (!data) return KILN_NO_MEMORY();
    rotated_q = kiln_tensor_view(data, args->q.dtype, KILN_CPU, args->q.rank, args->q.shape);
  }
  append_params a = kiln_decode_append_params(call, rotated_q);
  for (int64_t batch = 0; batch < a.problem.batches; batch++) append(&a, batch);
  if (rotated_q.data) a.problem.q = a.rotated_q;
  kiln_status status = kiln_attention_compute(&a.problem);
  free(rotated_q.data);
  return status;
}

const kiln_family kiln_attention_decode_cpu = {
    .name = "attention_decode_cpu", .operation = &kiln_attention_decode_operation, .tier = KILN_TIER_CPU, .run = run};
