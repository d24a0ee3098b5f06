/* What the CPU tier's forward and backward passes share. It is the reference, so it shares no code with the kernels. */
#ifndef KILN_OPS_ATTENTION_CPU_H
#define KILN_OPS_ATTENTION_CPU_H

#include "ops/attention/attention.h"

/* Its queries and keys are the tokens of `batch` from the first up to the end. */
typedef struct {
  int64_t batch, first_query, query_end, first_key, key_end;
  bool unpaired; /* they lie outside the packed sequences, and do not see each other */
} kiln_sequence;

static inline int64_t kiln_sequence_count(const attention_problem *p) { return p->spans ? p->spans : p->batches; }
kiln_sequence kiln_sequence_at(const attention_problem *p, int64_t index);

/* Whether the window and the masks let a query see a key. If so, `bias` is what is added to their score. */
bool kiln_sequence_sees(const attention_problem *p, const kiln_sequence *s, int64_t head, int64_t query, int64_t key,
                        double *bias);

/* The scaled and capped product. */
double kiln_attention_score(const attention_problem *p, const double *query, const double *key);

static inline double kiln_attention_get(const attention_tensor *t, int64_t batch, int64_t token, int64_t head,
                                        int64_t channel) {
  return kiln_load(t->data, t->dtype, batch * t->batch + token * t->token + head * t->head + channel * t->channel);
}

/* These move the first `count` channels of a head. */
void kiln_attention_read(const attention_tensor *t, int64_t batch, int64_t token, int64_t head, double *row, int count);
void kiln_attention_write(const attention_tensor *t, int64_t batch, int64_t token, int64_t head, const double *row,
                          int count);

/* Turns a sequence's batch and key into a page and a slot. It gives false for a page that is outside the cache. */
bool kiln_attention_find_page(const attention_problem *p, int64_t *batch, int64_t *key);

#endif
