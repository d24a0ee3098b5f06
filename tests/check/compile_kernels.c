/* Compiles every GPU family for its targets with NVRTC, and reads what the compiler says. It needs no GPU.
 * An argument is a pattern that picks operators. */
#include "base/integer.h"
#include "check/case.h"
#include "check/pattern.h"
#include "device/nvrtc.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SKIPPED = 77, MAX_JOBS = 4096 };

/* On the first, each operator is compiled. On the others, a family's first and last are. */
static const char *const target_names[] = {"sm_90", "sm_75", "sm_80", "sm_89", "sm_100", "sm_120"};

typedef struct {
  kiln_case test;
  const kiln_target *target;
} job;

static kiln_context *context;
static job *jobs;
static int job_count;
static atomic_int failures;

/* What is wrong with a kernel, by its log, or NULL. */
static const char *complaint(const char *log, bool tuned) {
  if (!strstr(log, " registers")) return "the compiler did not report on it";
  if (strstr(log, "C75")) return "the compiler serialised or ignored an asynchronous instruction";
  if (strstr(log, "warning")) return "the compiler warns";
  if (tuned && !strstr(log, " 0 bytes spill stores, 0 bytes spill loads")) return "it spills registers";
  return NULL;
}

static kiln_status compile(const job *j) {
  kiln_call call;
  kiln_artifact *artifact = NULL;
  const kiln_family *family = j->test.op.family;
  KILN_TRY(kiln_recipe_bind(&j->test.recipe, 0, &j->test.options, j->target, &call));
  KILN_TRY(kiln_discover(&(kiln_chooser){context, .mode = KILN_TUNE_STATIC}, j->test.op, &call, &artifact));
  kiln_status status = kiln_artifact_compile(artifact, context->kernels);
  for (int i = 0; status == KILN_OK && i < artifact->kernel_count; i++) {
    const char *log = kiln_kernel_log(artifact->kernels[i].kernel);
    const char *fault = complaint(log, family->tier == KILN_TIER_TUNED);
    if (fault) status = KILN_FAIL(KILN_COMPILE_ERROR, "%s: %s\n%s", artifact->kernels[i].spec.entry, fault, log);
  }
  kiln_artifact_destroy(artifact);
  return status;
}

static kiln_status run_job(void *unused, int64_t index) {
  (void)unused;
  const job *j = &jobs[index];
  if (compile(j) == KILN_OK) return KILN_OK;
  kiln_text words = {0};
  kiln_recipe_describe(&j->test.recipe, &words);
  printf("FAILED  kiln explain %s --operator '%s' --precision %s --target %s --log\n%s\n", kiln_text_get(&words),
         kiln_operator_name_of(j->test.op).text, kiln_precision_names[j->test.options.precision], j->target->name,
         kiln_last_error());
  free(words.data);
  failures++;
  return KILN_OK;
}

static kiln_status add(job j) {
  if (job_count == MAX_JOBS) return KILN_FAIL(KILN_UNSUPPORTED, "there are more than %d kernels", MAX_JOBS);
  jobs[job_count++] = j;
  return KILN_OK;
}

/* A made-up call, and if asked the operation's typical one. */
static kiln_status add_operator(kiln_operator op, const kiln_target *target, int number, bool typical) {
  job j = {.target = target};
  KILN_TRY(kiln_case_invent_for(op, target, (uint64_t)target->arch, number, &j.test));
  KILN_TRY(add(j));
  kiln_call call;
  KILN_TRY(kiln_recipe_parse_line(&j.test.recipe, op.family->operation, ""));
  KILN_TRY(kiln_recipe_bind(&j.test.recipe, 0, &j.test.options, target, &call));
  return typical && !kiln_operator_declines(op, &call) ? add(j) : KILN_OK;
}

static kiln_status add_family(const kiln_family *family, const char *pattern) {
  kiln_recipe recipe;
  if (family->operation->stepwise || kiln_recipe_parse_line(&recipe, family->operation, "") != KILN_OK)
    return KILN_OK; /* it is made of the others */
  int count = kiln_family_operator_count(family);
  for (int t = 0; t < KILN_COUNT(target_names); t++) {
    const kiln_target *target = NULL;
    KILN_TRY(kiln_target_named(target_names[t], &target));
    for (int i = 0; i < count && kiln_family_runs_on(family, target); i++) {
      kiln_operator op = kiln_family_operator(family, i);
      if ((t == 0 || i == 0 || i == count - 1) && kiln_operator_matches(op, pattern))
        KILN_TRY(add_operator(op, target, t + i, t == 0));
    }
  }
  return KILN_OK;
}

int main(int argc, char **argv) {
  kiln_nvrtc_info nvrtc;
  if (kiln_nvrtc_open(&nvrtc) != KILN_OK) {
    printf("skipped: %s\n", kiln_last_error());
    return SKIPPED;
  }
  jobs = calloc(MAX_JOBS, sizeof *jobs);
  kiln_status status = jobs ? kiln_context_create(NULL, &context) : KILN_NO_MEMORY();
  for (int i = 0; status == KILN_OK && i < context->catalog->family_count; i++)
    status = add_family(context->catalog->families[i], argc > 1 ? argv[1] : NULL);
  if (status == KILN_OK) status = kiln_parallel_for(job_count, kiln_cpu_count(), run_job, NULL);
  if (status != KILN_OK) printf("%s\n", kiln_last_error());
  printf("%d passed, %d failed\n", job_count - failures, failures);
  kiln_context_destroy(context);
  free(jobs);
  return status != KILN_OK || failures || job_count == 0;
}
