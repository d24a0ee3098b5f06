/* Ranking operators by their cost models. */
#include "dispatch/dispatch.h"

#include <stdlib.h>

static int standing(const kiln_candidate *candidate) {
  const kiln_family *family = candidate->op.family;
  return candidate->declined ? -2 : kiln_family_unmodelled(family) ? -1 : (int)family->tier;
}

static bool better(const kiln_candidate *a, const kiln_candidate *b) {
  return standing(a) != standing(b) ? standing(a) > standing(b) : a->estimate < b->estimate;
}

/* Keeps the list in order, and ties in the catalog's. */
static void insert(kiln_candidate *list, int count, kiln_operator op, const kiln_call *call) {
  kiln_candidate candidate = {.op = op, .declined = kiln_operator_declines(op, call)};
  if (!candidate.declined && op.family->estimate) candidate.estimate = op.family->estimate(call, op.config);
  for (; count > 0 && better(&candidate, &list[count - 1]); count--) list[count] = list[count - 1];
  list[count] = candidate;
}

kiln_status kiln_rank(const kiln_context *context, const kiln_call *call, kiln_candidate **candidates, int *count) {
  int listed = context->operator_count;
  *count = 0;
  *candidates = calloc((size_t)listed + 1, sizeof **candidates);
  if (!*candidates) return KILN_NO_MEMORY();
  for (int i = 0; i < listed; i++) {
    kiln_operator op = context->operators[i].op;
    if (op.family->operation == call->operation) insert(*candidates, (*count)++, op, call);
  }
  return KILN_OK;
}
