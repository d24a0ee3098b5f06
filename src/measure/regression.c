#include "measure/regression.h"

#include "measure/phrases.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static kiln_status check_comparable(const kiln_results *old, const kiln_results *next) {
  if (!old->device || !next->device)
    return KILN_FAIL(KILN_INVALID, "the %s results do not name their device", old->device ? "new" : "old");
  if (old->cold != next->cold)
    return KILN_FAIL(KILN_INVALID, "the old results are for a %s L2 and the new for a %s one",
                     old->cold ? "cold" : "warm", next->cold ? "cold" : "warm");
  if (strcmp(old->device, next->device) == 0) return KILN_OK;
  kiln_text names = {0};
  kiln_phrase_name(&names, old->device);
  kiln_text_add(&names, " and ");
  kiln_phrase_name(&names, next->device);
  kiln_set_error("the results are from different devices: %s", kiln_text_get(&names));
  free(names.data);
  return KILN_INVALID;
}

static bool same_but_for_revision(const char *a, const char *b) {
  size_t length = strcspn(a, "@");
  return length == strcspn(b, "@") && memcmp(a, b, length) == 0;
}

/* The row at the same point with the same id or, with `any_revision`, the only one whose id differs at most in that. */
static const kiln_result *find(const kiln_results *results, const kiln_result *wanted, bool any_revision) {
  const kiln_result *found = NULL;
  for (const kiln_result *row = results->rows; row < results->rows + results->count; row++) {
    bool same =
        any_revision ? same_but_for_revision(row->kernel, wanted->kernel) : !strcmp(row->kernel, wanted->kernel);
    if (!same || !json_equal(row->params, wanted->params)) continue;
    if (found && any_revision) return NULL;
    if (!found) found = row;
  }
  return found;
}

static void add_case(kiln_text *text, const char *outcome, const kiln_result *row) {
  kiln_text_add(text, "%-8s", outcome);
  kiln_phrase_name(text, row->kernel);
  if (json_object_size(row->params)) kiln_text_add(text, " at ");
  kiln_phrase_params(text, row->params);
}

static kiln_status compare_case(const kiln_result *old, const kiln_result *next, double bias_ms,
                                kiln_allowance allowance, kiln_text *text, int *regressions) {
  if (!next || !kiln_result_sound(next)) {
    add_case(text, !next ? "MISSING" : next->error ? "FAILED" : "WRONG", old);
    ++*regressions;
    return KILN_OK;
  }
  if (!kiln_result_sound(old)) {
    add_case(text, "mended", old);
    return KILN_OK;
  }
  kiln_contrast contrast;
  KILN_TRY(kiln_contrast_of(next->times, old->times, bias_ms, &contrast));
  if (isinf(contrast.high)) contrast.low = contrast.high = contrast.ratio; /* one sample must not excuse everything */
  contrast.low /= 1 + allowance.drift, contrast.high *= 1 + allowance.drift;
  int sign = kiln_contrast_sign(contrast, allowance.threshold);
  *regressions += sign > 0;
  add_case(text, sign > 0 ? "SLOWER" : sign < 0 ? "faster" : "ok", old);
  kiln_text_add(text, ": ");
  kiln_phrase_time(text, old->ms.median);
  kiln_text_add(text, " to ");
  kiln_phrase_time(text, next->ms.median);
  kiln_text_add(text, ", ");
  kiln_phrase_contrast(text, contrast);
  return KILN_OK;
}

kiln_status kiln_regression_find(const kiln_results *old, const kiln_results *next, kiln_allowance allowance,
                                 kiln_text *text, int *regressions) {
  *regressions = 0;
  KILN_TRY(check_comparable(old, next));
  if (!old->count) return KILN_FAIL(KILN_INVALID, "the old results hold no case to compare");
  for (const kiln_result *row = old->rows; row < old->rows + old->count; row++) {
    const kiln_result *match = find(next, row, false);
    if (!match && find(old, row, true)) match = find(next, row, true);
    KILN_TRY(compare_case(row, match, old->bias_ms, allowance, text, regressions));
    kiln_text_add(text, "\n");
  }
  return text->failed ? KILN_NO_MEMORY() : KILN_OK;
}
