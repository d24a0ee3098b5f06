#include "ops/fixture.h"

#include "measure/compare.h"
#include "measure/excerpt.h"
#include "registry/registry.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_KEPT = 512, WORDS_SIZE = 512 };

kiln_context *context;
kiln_tier tier;
int device;
kiln_tier tiers[] = {KILN_TIER_CPU, KILN_TIER_GENERAL, KILN_TIER_TUNED};

static kiln_sample *samples[MAX_KEPT];
static double *arrays[MAX_KEPT];
static int sample_count, array_count;

int set_up(void **state) {
  tier = *(kiln_tier *)*state;
  device = tier == KILN_TIER_CPU ? KILN_CPU : 0;
  kiln_status status = kiln_context_create(NULL, &context);
  if (status == KILN_OK) context->tune_mode = KILN_TUNE_STATIC;
  return status;
}

int tear_down(void **state) {
  (void)state;
  while (sample_count) kiln_sample_destroy(samples[--sample_count]);
  while (array_count) free(arrays[--array_count]);
  kiln_context_destroy(context);
  return 0;
}

const kiln_target *target(void) {
  const kiln_target *found = NULL;
  if (device >= kiln_gpu_count()) skip();
  assert_ok(kiln_target_of_device(device, &found));
  return found;
}

void needs_hopper(void) {
  if (target()->arch != 90) skip();
}

bool is_simulated(void) { return strstr(target()->name, "Simulated"); }

kiln_recipe recipe_of(const char *words) {
  char name[32];
  int length = (int)strcspn(words, " ");
  snprintf(name, sizeof name, "%.*s", length, words);
  assert_non_null(kiln_operation_named(name));
  kiln_recipe recipe;
  assert_ok(kiln_recipe_parse_line(&recipe, kiln_operation_named(name), words + length));
  return recipe;
}

kiln_sample *sample_of(const char *format, ...) {
  target();
  char words[WORDS_SIZE];
  va_list values;
  va_start(values, format);
  vsnprintf(words, sizeof words, format, values);
  va_end(values);
  kiln_recipe recipe = recipe_of(words);
  assert_true(sample_count < MAX_KEPT);
  assert_ok(kiln_sample_create(&recipe, (kiln_sample_settings){.device = device}, &samples[sample_count]));
  return samples[sample_count++];
}

kiln_tensor *tensor_of(kiln_sample *sample, const char *field) {
  const kiln_operation *operation = sample->call.operation;
  int index = 0;
  while (index < operation->field_count && strcmp(operation->fields[index].name, field) != 0) index++;
  assert_true(index < operation->field_count);
  return kiln_member(&sample->call.args.header, operation->fields[index].offset);
}

const double *values_of(const kiln_tensor *tensor) {
  kiln_excerpt excerpt;
  kiln_excerpt_choose(&excerpt, tensor, INT64_MAX);
  assert_true(array_count < MAX_KEPT);
  assert_ok(kiln_excerpt_read(&excerpt, tensor, &arrays[array_count]));
  return arrays[array_count++];
}

void set_values(const kiln_tensor *tensor, const double *values, int64_t count) {
  uintptr_t first = 0, end = 0;
  kiln_tensor_span(tensor, &first, &end);
  char *copy = test_malloc(end - first);
  assert_ok(kiln_copy(copy, KILN_CPU, (void *)first, tensor->device, end - first, NULL));
  for (int64_t i = 0; i < kiln_tensor_elements(tensor); i++)
    kiln_store(copy + ((uintptr_t)tensor->data - first), tensor->dtype, kiln_tensor_offset(tensor, tensor->rank, i),
               values[i % count]);
  assert_ok(kiln_copy((void *)first, tensor->device, copy, KILN_CPU, end - first, NULL));
  test_free(copy);
}

void expect_values(const kiln_tensor *tensor, double atol, const double *values, int64_t count) {
  const double *found = values_of(tensor);
  assert_true(kiln_tensor_elements(tensor) >= count && count > 0);
  for (int64_t i = 0; count > 0 && i < kiln_tensor_elements(tensor); i++)
    if (!kiln_compare(&found[i], &values[i % count], 1, (kiln_tolerance){.atol = atol, .norm = INFINITY}).passed)
      fail_msg("element %lld is %.9g, not %.9g", (long long)i, found[i], values[i % count]);
}

void expect_alike(const kiln_tensor *tensor, const kiln_tensor *other, double atol) {
  const double *values = values_of(other);
  for (int64_t i = 0; i < kiln_tensor_elements(other); i++) assert_false(isnan(values[i]));
  expect_values(tensor, atol, values, kiln_tensor_elements(other));
}

static void run_general(const kiln_call *given) {
  kiln_call call;
  kiln_candidate *candidates = NULL;
  kiln_artifact *artifact = NULL;
  int count = 0, i = 0;
  assert_ok(kiln_call_bind(&call, given->operation, &given->args.header, &given->options, NULL));
  if (call.empty) return;
  assert_ok(kiln_rank(context, &call, &candidates, &count));
  while (i < count - 1 && candidates[i].op.family->tier != KILN_TIER_GENERAL) i++;
  assert_null(candidates[i].declined);
  assert_ok(kiln_prepare(context, candidates[i].op, &call, &artifact));
  assert_ok(kiln_execute(artifact, &call));
  kiln_artifact_destroy(artifact);
  free(candidates);
}

void run(kiln_sample *sample) {
  if (tier == KILN_TIER_GENERAL)
    run_general(&sample->call);
  else
    assert_ok(kiln_run(context, &sample->call.args.header, &sample->call.options));
  assert_ok(kiln_synchronize(sample->call.device, sample->call.options.stream));
}

void expect_correct(const kiln_sample *sample, const char *words) {
  kiln_recipe recipe = recipe_of(words);
  kiln_reference *reference = NULL;
  kiln_verdict verdict;
  assert_ok(kiln_reference_create(context, &recipe, KILN_CPU, 0, INT64_MAX, &reference));
  assert_ok(kiln_reference_judge(reference, &sample->call, tier, &verdict));
  kiln_reference_destroy(reference);
  if (verdict.fault[0]) fail_msg("%s: %s", words, verdict.fault);
  assert_ok(kiln_sample_verify(sample, UINT64_MAX));
}

kiln_sample *run_correctly(const char *format, ...) {
  char words[WORDS_SIZE];
  va_list values;
  va_start(values, format);
  vsnprintf(words, sizeof words, format, values);
  va_end(values);
  kiln_sample *sample = sample_of("%s", words);
  run(sample);
  expect_correct(sample, words);
  return sample;
}

void expect_invalid(const char *words, const char *message) {
  kiln_recipe recipe = recipe_of(words);
  kiln_call call;
  assert_fails(kiln_recipe_bind(&recipe, KILN_CPU, NULL, NULL, &call), KILN_INVALID, message);
}

void expect_families(const char *expected, const char *change) {
  const kiln_artifact *artifact = kiln_last_artifact();
  char found[256];
  int length = snprintf(found, sizeof found, "%s", artifact->op.family->name);
  for (int i = 0; i < artifact->child_count; i++) {
    const char *name = artifact->children[i].op.family->name;
    if (!strstr(found, name)) length += snprintf(found + length, sizeof found - length, " %s", name);
  }
  if (strcmp(found, expected) != 0) fail_msg("%s ran on %s, not %s", change, found, expected);
}
