/* Ranking operators by their cost models. */
#include "dispatch/dispatch.h"

#include <stdio.h>
#include <stdlib.h>

static bool better(const kiln_candidate *a, const kiln_candidate *b) {
  if (a->declined || b->declined) return !a->declined;
  if (a->op.family->tier != b->op.family->tier) return a->op.family->tier > b->op.family->tier;
  return a->estimate < b->estimate;
}

/* Keeps the list in order, and ties in the catalog's. */
static void insert(kiln_candidate *list, int count, kiln_operator op, const kiln_call *call) {
  kiln_candidate candidate = {.op = op, .declined = kiln_operator_declines(op, call)};
  if (!candidate.declined && op.family->estimate) candidate.estimate = op.family->estimate(call, op.config);
  for (; count > 0 && better(&candidate, &list[count - 1]); count--) list[count] = list[count - 1];
  list[count] = candidate;
}

kiln_status kiln_rank(const kiln_context *context, const kiln_call *call, kiln_candidate **candidates, int *count) {
  const kiln_catalog *catalog = context->catalog;
  size_t room = 1;
  for (int i = 0; i < catalog->family_count; i++) room += (size_t)kiln_family_operator_count(catalog->families[i]);
  *count = 0;
  *candidates = calloc(room, sizeof **candidates);
  if (!*candidates) return KILN_NO_MEMORY();
  for (int i = 0; i < catalog->family_count; i++) {
    const kiln_family *family = catalog->families[i];
    for (int j = 0; family->operation == call->operation && j < kiln_family_operator_count(family); j++)
      insert(*candidates, (*count)++, kiln_family_operator(family, j), call);
  }
  return KILN_OK;
}

static void trace(const kiln_call *call, const kiln_candidate *chosen) {
  kiln_text text = {0};
  kiln_call_describe(call, &text);
  kiln_text_add(&text, ": chose %s", kiln_operator_name_of(chosen->op).text);
  if (chosen->op.family->tier == KILN_TIER_TUNED) kiln_text_add(&text, ", estimated at %.1f us", chosen->estimate);
  if (chosen->op.family->tier == KILN_TIER_GENERAL) kiln_text_add(&text, ", since no tuned family serves the call");
  fprintf(stderr, "kiln: %s\n", kiln_text_get(&text));
  free(text.data);
}

static kiln_status choose(void *data, const kiln_call *call, kiln_operator *op) {
  const kiln_context *context = data;
  kiln_candidate *candidates;
  int count;
  KILN_TRY(kiln_rank(context, call, &candidates, &count));
  kiln_candidate best = candidates[0];
  free(candidates);
  if (count == 0 || best.declined) {
    return KILN_FAIL(KILN_UNSUPPORTED, "%s: no operator can run on %s, which is sm_%d; Kiln needs sm_%d or later",
                     call->operation->name, call->target->name, call->target->arch, KILN_OLDEST_ARCH);
  }
  if (context->trace) trace(call, &best);
  *op = best.op;
  return KILN_OK;
}

kiln_resolver kiln_context_resolver(kiln_context *context) { return (kiln_resolver){choose, context}; }
