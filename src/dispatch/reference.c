#include "dispatch/reference.h"

#include "measure/excerpt.h"
#include "measure/tolerance.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
  kiln_excerpt excerpt;
  double *values; /* NULL for a field that is no output of this call */
  kiln_magnitude magnitude;
  kiln_dtype dtype;
} expected_output;

struct kiln_reference {
  const kiln_family *family;
  expected_output outputs[KILN_MAX_FIELDS];
};

bool kiln_reference_suits_cpu(const kiln_call *call) {
  const double flops_per_byte = 10, most_flops = 5e8;
  return kiln_call_flops(call) + flops_per_byte * kiln_call_bytes(call) <= most_flops;
}

static kiln_recipe widen(const kiln_recipe *recipe) {
  kiln_recipe wide = *recipe;
  for (int i = 0; i < recipe->operation->field_count; i++) {
    const kiln_field *field = &recipe->operation->fields[i];
    kiln_ingredient *ingredient = &wide.fields[i];
    ingredient->same_as = NULL;
    if (field->is_if) wide.fields[kiln_field_index(recipe->operation, field->is_if)].value = 0;
    if (field->type == KILN_FIELD_OUTPUT && kiln_dtype_in(ingredient->dtype, KILN_HALVES) &&
        kiln_dtype_in(KILN_FLOAT32, field->dtypes))
      ingredient->dtype = KILN_FLOAT32;
  }
  return wide;
}

kiln_status kiln_reference_sample(const kiln_recipe *recipe, int device, uint64_t seed, kiln_sample **twin) {
  kiln_recipe wide = widen(recipe);
  return kiln_sample_create(&wide, (kiln_sample_settings){.device = device, .seed = seed}, twin);
}

kiln_status kiln_sample_run(kiln_sample *sample, kiln_artifact *artifact) {
  uint64_t bytes = 0;
  KILN_TRY(kiln_artifact_rehearse(artifact, &sample->call, &bytes));
  KILN_TRY(kiln_sample_set_workspace(sample, bytes));
  KILN_TRY(kiln_execute(artifact, &sample->call));
  return kiln_synchronize(sample->call.device, sample->call.options.stream);
}

static kiln_status find_plain_operator(const kiln_context *context, const kiln_call *call, kiln_operator *op) {
  kiln_candidate *candidates = NULL;
  int count = 0, i = 0;
  KILN_TRY(kiln_rank(context, call, &candidates, &count));
  while (i < count && (candidates[i].declined || candidates[i].op.family->tier == KILN_TIER_TUNED)) i++;
  if (i < count) *op = candidates[i].op;
  free(candidates);
  return i < count ? KILN_OK : KILN_FAIL(KILN_UNSUPPORTED, "%s has no reference here", call->operation->name);
}

kiln_status kiln_reference_discover(kiln_context *context, const kiln_recipe *recipe, int device,
                                    kiln_artifact **artifact) {
  kiln_recipe wide = widen(recipe);
  kiln_call call;
  kiln_operator op = {0};
  KILN_TRY(kiln_recipe_bind(&wide, device, NULL, NULL, &call));
  KILN_TRY(find_plain_operator(context, &call, &op));
  return kiln_discover(&(kiln_chooser){context, .mode = KILN_TUNE_STATIC}, op, &call, artifact);
}

static kiln_status keep_output(expected_output *expected, const kiln_tensor *tensor, int64_t limit) {
  kiln_excerpt_choose(&expected->excerpt, tensor, limit);
  KILN_TRY(kiln_excerpt_read(&expected->excerpt, tensor, &expected->values));
  expected->magnitude = kiln_magnitude_of(expected->values, expected->excerpt.count);
  expected->dtype = tensor->dtype;
  /* Otherwise two operators that both left an element poisoned would agree. */
  for (int64_t i = 0; i < expected->excerpt.count; i++)
    if (isnan(expected->values[i]))
      return KILN_FAIL(KILN_INVALID, "the reference gives NaN at %s",
                       kiln_excerpt_position(&expected->excerpt, i).text);
  return KILN_OK;
}

static kiln_status take(kiln_context *context, kiln_sample *twin, int64_t limit, kiln_reference *reference) {
  const kiln_call *call = &twin->call;
  kiln_operator op = {0};
  kiln_artifact *artifact = NULL;
  KILN_TRY(find_plain_operator(context, call, &op));
  KILN_TRY(kiln_prepare(context, op, call, &artifact));
  kiln_status status = kiln_sample_run(twin, artifact);
  kiln_artifact_destroy(artifact);
  if (status != KILN_OK) return KILN_FAIL(status, "the reference, %s: %s", op.family->name, kiln_last_error());

  reference->family = op.family;
  for (int i = 0; i < call->operation->field_count; i++) {
    const kiln_field *field = &call->operation->fields[i];
    const kiln_tensor *tensor = kiln_member(&call->args.header, field->offset);
    if (field->type == KILN_FIELD_OUTPUT && kiln_tensor_present(tensor))
      KILN_TRY(keep_output(&reference->outputs[i], tensor, limit));
  }
  return KILN_OK;
}

kiln_status kiln_reference_take(kiln_context *context, kiln_sample *twin, int64_t limit, kiln_reference **reference) {
  kiln_reference *made = calloc(1, sizeof *made);
  if (!made) return KILN_NO_MEMORY();
  kiln_status status = take(context, twin, limit, made);
  if (status == KILN_OK)
    *reference = made;
  else
    kiln_reference_destroy(made);
  return status;
}

kiln_status kiln_reference_create(kiln_context *context, const kiln_recipe *recipe, int device, uint64_t seed,
                                  int64_t limit, kiln_reference **reference) {
  kiln_sample *twin = NULL;
  KILN_TRY(kiln_reference_sample(recipe, device, seed, &twin));
  kiln_status status = kiln_reference_take(context, twin, limit, reference);
  kiln_sample_destroy(twin);
  return status;
}

void kiln_reference_destroy(kiln_reference *reference) {
  if (!reference) return;
  for (int i = 0; i < KILN_MAX_FIELDS; i++) free(reference->outputs[i].values);
  free(reference);
}

const kiln_family *kiln_reference_family(const kiln_reference *reference) { return reference->family; }

static void judge_output(const expected_output *expected, const double *found, const char *name,
                         kiln_tolerance tolerance, kiln_verdict *verdict) {
  kiln_comparison result = kiln_compare(found, expected->values, expected->excerpt.count, tolerance);
  verdict->relative = fmax(verdict->relative, result.relative);
  verdict->largest = fmax(verdict->largest, result.largest);
  verdict->used = fmax(verdict->used, result.used);
  if (result.passed || verdict->fault[0]) return;
  snprintf(verdict->fault, sizeof verdict->fault,
           "%s%s is %.9g, not %.9g; %" PRId64 " of %" PRId64
           " elements are beyond atol %.2g and rtol %.2g; the relative error is %.2g, and may be %.2g",
           name, kiln_excerpt_position(&expected->excerpt, result.worst).text, found[result.worst],
           expected->values[result.worst], result.wrong, expected->excerpt.count, tolerance.atol, tolerance.rtol,
           result.relative, tolerance.norm);
}

kiln_status kiln_reference_judge(const kiln_reference *reference, const kiln_call *call, kiln_tier tier,
                                 kiln_verdict *verdict) {
  *verdict = (kiln_verdict){0};
  for (int i = 0; i < call->operation->field_count; i++) {
    const kiln_field *field = &call->operation->fields[i];
    const expected_output *expected = &reference->outputs[i];
    if (!expected->values) continue;
    double *found = NULL;
    kiln_status status = kiln_excerpt_read(&expected->excerpt, kiln_member(&call->args.header, field->offset), &found);
    if (status == KILN_OK)
      judge_output(expected, found, field->name,
                   kiln_tolerance_for(call, tier, field, expected->dtype, expected->magnitude), verdict);
    free(found);
    KILN_TRY(status);
  }
  return KILN_OK;
}
