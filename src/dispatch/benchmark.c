#include "dispatch/benchmark.h"

#include "base/integer.h"
#include "measure/timer.h"

#include <stdio.h>
#include <stdlib.h>

/* Enough to find a broken operator in milliseconds. The case harness looks at more. */
enum { COMPARED_ELEMENTS = 1 << 20, VERIFIED_BYTES = 1 << 20 };

typedef struct {
  const kiln_sample *sample;
  kiln_artifact *artifact; /* NULL if it cannot be run */
} runnable;

typedef struct {
  kiln_context *context;
  kiln_benchmark *benchmark;
  kiln_call call;
  kiln_reference *reference;
  kiln_sample *sample;
  runnable *runnables;
  kiln_contender *contenders;
} session;

static void blame(kiln_entry *entry) {
  snprintf(entry->verdict.fault, sizeof entry->verdict.fault, "%s", kiln_last_error());
}

static kiln_status make_sample(session *s) {
  kiln_benchmark *benchmark = s->benchmark;
  double traffic = kiln_call_bytes(&s->call);
  int sets = kiln_timer_sets(s->call.target, traffic, kiln_sample_bytes(&benchmark->recipe));
  benchmark->cold = kiln_timer_cold(s->call.target, traffic, sets);
  if (!benchmark->cold || benchmark->budget == 0) sets = 1;
  kiln_sample_settings settings = {benchmark->device, &benchmark->options, benchmark->seed, sets};
  return kiln_sample_create(&benchmark->recipe, settings, &s->sample);
}

/* On the caller's thread, since a family may be the caller's own. */
static void discover(const session *s) {
  kiln_chooser chooser = {s->context, .mode = KILN_TUNE_STATIC};
  for (int i = 0; i < s->benchmark->entry_count; i++) {
    kiln_entry *entry = &s->benchmark->entries[i];
    if (kiln_discover(&chooser, entry->candidate.op, &s->call, &s->runnables[i].artifact) != KILN_OK) blame(entry);
  }
}

/* The reference, the sample and each operator are made side by side. */
static kiln_status make_part(session *s, int64_t index) {
  kiln_benchmark *benchmark = s->benchmark;
  if (index == 0 && benchmark->recipe.handle) return KILN_OK;
  if (index == 0)
    return kiln_reference_create(s->context, &benchmark->recipe,
                                 kiln_reference_suits_cpu(&s->call) ? KILN_CPU : benchmark->device, benchmark->seed,
                                 COMPARED_ELEMENTS, &s->reference);
  if (index == 1) return make_sample(s);
  kiln_artifact **artifact = &s->runnables[index - 2].artifact;
  if (*artifact && kiln_make_ready(s->context, artifact, benchmark->device) != KILN_OK)
    blame(&benchmark->entries[index - 2]);
  return KILN_OK;
}

/* Another thread of the process may be capturing a graph. */
static kiln_status prepare(void *data, int64_t index) {
  session *s = data;
  if (s->benchmark->device == KILN_CPU) return make_part(s, index);
  int mode = kiln_capture_relax();
  kiln_status status = make_part(s, index);
  kiln_capture_restore(mode);
  return status;
}

static kiln_status judge(const session *s, kiln_entry *entry, kiln_artifact *artifact) {
  const kiln_family *family = entry->candidate.op.family;
  /* The reference agrees with itself, which shows nothing. */
  if (!s->reference || family == s->benchmark->reference) return KILN_OK;
  KILN_TRY(kiln_sample_reset(s->sample));
  KILN_TRY(kiln_sample_run(s->sample, artifact));
  KILN_TRY(kiln_reference_judge(s->reference, &s->sample->call, family->tier, &entry->verdict));
  entry->judged = true;
  if (!entry->verdict.fault[0] && kiln_sample_verify(s->sample, VERIFIED_BYTES) != KILN_OK) blame(entry);
  return KILN_OK;
}

static kiln_status enqueue(void *data, int set, void *stream) {
  const runnable *r = data;
  kiln_call call;
  kiln_sample_call(r->sample, set, &call);
  call.options.stream = stream;
  return kiln_artifact_launch(r->artifact, &call, call.options.workspace);
}

static kiln_status measure(session *s) {
  kiln_benchmark *benchmark = s->benchmark;
  discover(s);
  KILN_TRY(kiln_parallel_for(benchmark->entry_count + 2, kiln_cpu_count(), prepare, s));
  benchmark->reference = s->reference ? kiln_reference_family(s->reference) : NULL;

  int count = 0;
  uint64_t workspace = 0;
  for (int i = 0; i < benchmark->entry_count; i++) {
    kiln_entry *entry = &benchmark->entries[i];
    runnable *r = &s->runnables[i];
    if (!r->artifact) continue;
    uint64_t bytes = 0;
    kiln_status status = kiln_artifact_rehearse(r->artifact, &s->sample->call, &bytes);
    if (status == KILN_OK) status = judge(s, entry, r->artifact);
    if (status != KILN_OK)
      return KILN_FAIL(status, "%s: %s", kiln_operator_name_of(entry->candidate.op).text, kiln_last_error());
    if (bytes > workspace) workspace = bytes;
    r->sample = s->sample;
    s->contenders[count++] = (kiln_contender){.enqueue = enqueue, .data = r};
  }

  if (benchmark->budget == 0) return KILN_OK;
  KILN_TRY(kiln_sample_set_workspace(s->sample, workspace));
  KILN_TRY(kiln_time((kiln_timer){benchmark->device, s->sample->sets, benchmark->budget}, s->contenders, count));
  for (int i = 0; i < count; i++)
    benchmark->entries[(runnable *)s->contenders[i].data - s->runnables].seconds = s->contenders[i].seconds;
  return KILN_OK;
}

kiln_status kiln_benchmark_run(kiln_context *context, kiln_benchmark *benchmark) {
  session s = {.context = context, .benchmark = benchmark};
  KILN_TRY(kiln_recipe_bind(&benchmark->recipe, benchmark->device, &benchmark->options, NULL, &s.call));
  if (s.call.empty) return KILN_FAIL(KILN_INVALID, "%s: an empty call has nothing to time", s.call.operation->name);
  s.runnables = calloc(benchmark->entry_count, sizeof *s.runnables);
  s.contenders = calloc(benchmark->entry_count, sizeof *s.contenders);
  kiln_status status = s.runnables && s.contenders ? measure(&s) : KILN_NO_MEMORY();
  for (int i = 0; s.runnables && i < benchmark->entry_count; i++) kiln_artifact_destroy(s.runnables[i].artifact);
  free(s.runnables);
  free(s.contenders);
  kiln_sample_destroy(s.sample);
  kiln_reference_destroy(s.reference);
  return status;
}
