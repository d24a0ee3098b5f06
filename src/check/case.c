#include "check/case.h"

#include "dispatch/reference.h"
#include "operator/problem.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Above these, outputs are compared in part, and of a buffer only the guard zones are looked at. */
enum { COMPARED_ELEMENTS = 1 << 24, VERIFIED_BYTES = 1 << 27 };

static kiln_tensor *tensor_at(const kiln_call *call, int field) {
  const kiln_field *row = &call->operation->fields[field];
  kiln_tensor *tensor = kiln_call_tensor(call, row);
  return kiln_field_is_tensor(row) && kiln_tensor_present(tensor) ? tensor : NULL;
}

static kiln_status tail_recipe(const kiln_case *test, kiln_recipe *recipe) {
  kiln_text words = {0};
  kiln_recipe_describe(&test->recipe, &words);
  kiln_text_add(&words, " %s", test->tail);
  const kiln_operation *operation = test->recipe.operation;
  kiln_status status =
      words.failed ? KILN_NO_MEMORY() : kiln_recipe_parse_line(recipe, operation, words.data + strlen(operation->name));
  free(words.data);
  return status;
}

/* Cuts a tensor down to its last part of that shape, if it has one. */
static bool cut_to_tail(kiln_tensor *whole, const kiln_tensor *part) {
  if (!whole || !part || whole->rank != part->rank) return false;
  for (int axis = 0; axis < whole->rank; axis++) {
    if (part->shape[axis] > whole->shape[axis]) return false;
    *whole = kiln_tensor_slice(*whole, axis, whole->shape[axis] - part->shape[axis], part->shape[axis]);
  }
  return true;
}

/* Whether one copy of bytes takes the elements from one to the other. */
static bool copies_whole(const kiln_tensor *from, kiln_tensor to) {
  uintptr_t first = 0, end = 0;
  kiln_tensor_span(from, &first, &end);
  to.data = from->data;
  return kiln_tensor_same(from, &to) && end - first == kiln_tensor_bytes(from);
}

/* Cuts `call` down to its last rows, as many as the twin has, and gives the twin their inputs. */
static kiln_status share_tail(kiln_call *call, const kiln_call *twin) {
  for (int i = 0; i < call->operation->field_count; i++) {
    kiln_tensor *whole = tensor_at(call, i), *part = tensor_at(twin, i);
    if (!whole && !part) continue;
    const kiln_field *field = &call->operation->fields[i];
    if (!cut_to_tail(whole, part) || (field->type == KILN_FIELD_INPUT && !copies_whole(whole, *part)))
      return KILN_FAIL(KILN_INVALID, "the tail must leave the end of %s, in one piece", field->name);
    if (field->type == KILN_FIELD_INPUT)
      KILN_TRY(kiln_copy(part->data, KILN_CPU, whole->data, whole->device, kiln_tensor_bytes(part), NULL));
  }
  memcpy(call->size, twin->size, sizeof call->size);
  return KILN_OK;
}

/* The same sizes make the same handle on any device. */
static kiln_status reference_with_handle(kiln_context *context, const kiln_case *test, kiln_reference **reference) {
  kiln_problem twin = {.recipe = test->recipe};
  KILN_TRY(kiln_problem_furnish(&twin, KILN_CPU, false));
  kiln_status status = kiln_reference_create(context, &twin.recipe, KILN_CPU, test->seed, COMPARED_ELEMENTS, reference);
  kiln_problem_release(&twin);
  return status;
}

/* Also leaves in `judged` the part of the call that the reference covers. */
static kiln_status make_reference(kiln_context *context, const kiln_case *test, kiln_call *judged,
                                  kiln_reference **reference) {
  if (!test->tail && test->recipe.operation->make_handle) return reference_with_handle(context, test, reference);
  if (!test->tail) {
    bool by_general = test->op.family->tier == KILN_TIER_TUNED && !kiln_reference_suits_cpu(judged);
    return kiln_reference_create(context, &test->recipe, by_general ? test->device : KILN_CPU, test->seed,
                                 COMPARED_ELEMENTS, reference);
  }
  kiln_recipe recipe;
  kiln_sample *twin = NULL;
  KILN_TRY(tail_recipe(test, &recipe));
  KILN_TRY(kiln_reference_sample(&recipe, KILN_CPU, test->seed, &twin));
  kiln_status status = share_tail(judged, &twin->call);
  if (status == KILN_OK) status = kiln_reference_take(context, twin, COMPARED_ELEMENTS, reference);
  kiln_sample_destroy(twin);
  return status;
}

static kiln_status run_watched(kiln_context *context, const kiln_case *test, kiln_sample *sample,
                               const kiln_case_watcher *watcher) {
  kiln_artifact *artifact = NULL;
  KILN_TRY(kiln_prepare(context, test->op, &sample->call, &artifact));
  if (watcher) watcher->begin(watcher->data, test);
  kiln_status status = kiln_sample_run(sample, artifact);
  if (watcher) watcher->end(watcher->data, status);
  kiln_artifact_destroy(artifact);
  return status;
}

static kiln_status run_furnished(kiln_context *context, const kiln_case *test, const kiln_recipe *recipe,
                                 const kiln_case_watcher *watcher) {
  kiln_sample *sample = NULL;
  kiln_sample_settings settings = {.device = test->device, .options = &test->options, .seed = test->seed};
  KILN_TRY(kiln_sample_create(recipe, settings, &sample));

  kiln_call judged = sample->call;
  kiln_reference *reference = NULL;
  kiln_verdict verdict = {0};
  kiln_status status = make_reference(context, test, &judged, &reference);
  if (status == KILN_OK) status = run_watched(context, test, sample, watcher);
  if (status == KILN_OK) status = kiln_reference_judge(reference, &judged, test->op.family->tier, &verdict);
  if (status == KILN_OK && verdict.fault[0])
    status = KILN_FAIL(KILN_INVALID, "against %s, %s", kiln_reference_family(reference)->name, verdict.fault);
  if (status == KILN_OK) status = kiln_sample_verify(sample, VERIFIED_BYTES);
  kiln_reference_destroy(reference);
  kiln_sample_destroy(sample);
  return status;
}

kiln_status kiln_case_run(kiln_context *context, const kiln_case *test, const kiln_case_watcher *watcher) {
  kiln_problem problem = {.recipe = test->recipe};
  KILN_TRY(kiln_problem_furnish(&problem, test->device, false));
  kiln_status status = run_furnished(context, test, &problem.recipe, watcher);
  kiln_problem_release(&problem);
  return status;
}

void kiln_case_describe(const kiln_case *test, kiln_text *text) {
  const kiln_options *options = &test->options;
  kiln_text_add(text, "kiln check ");
  kiln_recipe_describe(&test->recipe, text);
  kiln_text_add(text, " --operator '%s' --seed %" PRIu64, kiln_operator_name_of(test->op).text, test->seed);
  if (test->tail) kiln_text_add(text, " --tail '%s'", test->tail);
  if (test->device == KILN_CPU) kiln_text_add(text, " --device cpu");
  if (test->device > 0) kiln_text_add(text, " --device %d", test->device);
  if (options->precision) kiln_text_add(text, " --precision %s", kiln_precision_names[options->precision]);
  if (kiln_options_tolerant(options)) kiln_text_add(text, " --atol %g --rtol %g", options->atol, options->rtol);
}
