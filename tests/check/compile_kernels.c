/* Compiles the GPU families for their targets with NVRTC, and reads what the compiler says. It needs no GPU.
 *
 *     compile_kernels [PATTERN | --families] [--all] [--target sm_NN] [--seed N]
 *     compile_kernels --calls FILE [PATTERN] [--target sm_NN]
 *
 * With a pattern, or --families, each operator is compiled for the target that it was written for, on a made-up call
 * and on the typical one, and each other target gets one operator of the family. With --all, or --target, each gets
 * all.
 *
 * With none of them it takes a sample of that, which NVRTC 12 and 13 share. Between them they compile every operator,
 * every tuned family for each of its targets, and each other family for the oldest and one more.
 *
 * With --calls it compiles the lines of a file. Each is "TARGET PATTERN: WORDS", and stands for every operator that
 * fits the pattern and accepts that call. */
#include "base/file.h"
#include "base/integer.h"
#include "base/random.h"
#include "check/case.h"
#include "check/pattern.h"
#include "device/nvrtc.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SKIPPED = 77, MAX_JOBS = 16384, MAX_FILE_BYTES = 1 << 20, OLDER_NVRTC = 1208 };

static const struct {
  const char *name;
  int since; /* the first NVRTC that knows it */
} targets[] = {{"sm_75", 1200}, {"sm_80", 1200},  {"sm_86", 1200},  {"sm_89", 1200},
               {"sm_90", 1200}, {"sm_100", 1208}, {"sm_103", 1209}, {"sm_120", 1208}};

static struct {
  const char *pattern, *target, *calls;
  bool sampled, all;
  int seed, nvrtc;
} asked = {.sampled = true};

typedef struct {
  kiln_case test;
  const kiln_target *target;
} job;

static kiln_context *context;
static job *jobs;
static int job_count;
static atomic_int failures;

/* ---- Compiling ---- */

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

/* ---- Choosing what to compile ---- */

static kiln_status add(job j) {
  if (job_count == MAX_JOBS) return KILN_FAIL(KILN_UNSUPPORTED, "there are more than %d kernels", MAX_JOBS);
  jobs[job_count++] = j;
  return KILN_OK;
}

/* In a sample, the two versions take turns at what both know. */
static bool is_wanted(int t, int turn) {
  if (asked.nvrtc < targets[t].since || (asked.target && strcmp(asked.target, targets[t].name) != 0)) return false;
  bool for_older = targets[t].since <= OLDER_NVRTC && turn % 2;
  return !asked.sampled || for_older == (asked.nvrtc < 1300);
}

static bool make_typical(job *j) {
  kiln_call call;
  kiln_operator op = j->test.op;
  return kiln_recipe_parse_line(&j->test.recipe, op.family->operation, "") == KILN_OK &&
         kiln_recipe_bind(&j->test.recipe, 0, &j->test.options, j->target, &call) == KILN_OK &&
         !kiln_operator_declines(op, &call);
}

/* Adds `most` of the family's operators, from the `turn`th on. It passes over one that accepts nothing on the target.
 */
static kiln_status add_operators(const kiln_family *family, int t, const kiln_target *target, int turn, int most) {
  int count = kiln_family_operator_count(family), tried = 0, added = 0;
  for (int i = turn; i < turn + count && added < most; i++) {
    kiln_operator op = kiln_family_operator(family, i % count);
    if (!kiln_operator_matches(op, asked.pattern)) continue;
    if (!is_wanted(t, turn + added)) {
      added++;
      continue;
    }
    tried++;
    job made_up = {.target = target};
    if (kiln_case_invent_for(op, target, (uint64_t)target->arch + asked.seed, i, &made_up.test) != KILN_OK) continue;
    job typical = made_up;
    bool with_typical = most > 1 && (!asked.sampled || i / 2 % 2) && make_typical(&typical);
    if (with_typical) KILN_TRY(add(typical));
    if (!with_typical || !asked.sampled) KILN_TRY(add(made_up));
    added++;
  }
  if (tried && !added) return KILN_FAIL(KILN_UNSUPPORTED, "%s accepts no call on %s", family->name, target->name);
  return KILN_OK;
}

static kiln_status add_family(const kiln_family *family) {
  kiln_recipe recipe;
  if (family->operation->stepwise || kiln_recipe_parse_line(&recipe, family->operation, "") != KILN_OK)
    return KILN_OK; /* it is made of the others */
  kiln_random random = kiln_random_start(asked.seed, kiln_hash_bytes(family->name, strlen(family->name)).low);
  int turn = (int)kiln_random_below(&random, 1 << 10), other = 1 + turn % (KILN_COUNT(targets) - 1);
  int home = family->min_arch > KILN_OLDEST_ARCH ? family->min_arch : 90;
  bool thinned = asked.sampled && family->tier != KILN_TIER_TUNED;
  for (int t = 0; t < KILN_COUNT(targets); t++) {
    const kiln_target *target = NULL;
    KILN_TRY(kiln_target_named(targets[t].name, &target));
    if (!kiln_family_runs_on(family, target) || (thinned && t != 0 && t != other)) continue;
    bool everything = target->arch == home || asked.all || asked.target;
    KILN_TRY(add_operators(family, t, target, turn++, everything ? INT32_MAX : 1));
  }
  return KILN_OK;
}

static kiln_status add_families(void) {
  for (int i = 0; i < context->catalog->family_count; i++) KILN_TRY(add_family(context->catalog->families[i]));
  return KILN_OK;
}

/* ---- Listed calls ---- */

/* Adds the family's operators that fit the pattern and accept the call, and counts them even if they are not wanted. */
static kiln_status add_accepting(const kiln_family *family, const kiln_target *target, const char *pattern,
                                 const char *words, int *accepting) {
  for (int i = 0; i < kiln_family_operator_count(family); i++) {
    job j = {.test.op = kiln_family_operator(family, i), .target = target};
    kiln_call call;
    if (!kiln_operator_matches(j.test.op, pattern)) continue;
    kiln_options_init(&j.test.options, sizeof j.test.options);
    KILN_TRY(kiln_recipe_parse_line(&j.test.recipe, family->operation, words));
    KILN_TRY(kiln_recipe_bind(&j.test.recipe, 0, &j.test.options, target, &call));
    if (kiln_operator_declines(j.test.op, &call)) continue;
    ++*accepting;
    if (kiln_operator_matches(j.test.op, asked.pattern)) KILN_TRY(add(j));
  }
  return KILN_OK;
}

static kiln_status add_line(const char *line) {
  char name[16], pattern[256];
  int words = 0, accepting = 0;
  if (sscanf(line, "%15s %255[^:]:%n", name, pattern, &words) != 2 || !words)
    return KILN_FAIL(KILN_INVALID, "'%s' is not TARGET PATTERN: WORDS", line);
  const kiln_target *target = NULL;
  KILN_TRY(kiln_target_named(name, &target));
  for (int t = 0; t < KILN_COUNT(targets); t++) {
    if (strcmp(targets[t].name, name) == 0 && !is_wanted(t, 0)) return KILN_OK;
  }
  for (int i = 0; i < context->catalog->family_count; i++)
    KILN_TRY(add_accepting(context->catalog->families[i], target, pattern, line + words, &accepting));
  return accepting ? KILN_OK : KILN_FAIL(KILN_UNSUPPORTED, "no operator accepts '%s'", line);
}

static kiln_status add_calls(const char *path) {
  char *text = NULL;
  size_t size;
  kiln_status status = kiln_file_read(path, MAX_FILE_BYTES, &text, &size);
  for (char *line = text ? strtok(text, "\n") : NULL; line && status == KILN_OK; line = strtok(NULL, "\n")) {
    if (*line != '#') status = add_line(line);
  }
  free(text);
  return status;
}

static kiln_status read_arguments(char **words) {
  for (; *words; words++) {
    if (strcmp(*words, "--seed") == 0 && words[1]) {
      asked.seed = (int)strtol(*++words, NULL, 10);
      continue;
    }
    asked.sampled = false;
    if (strcmp(*words, "--target") == 0 && words[1])
      asked.target = *++words;
    else if (strcmp(*words, "--calls") == 0 && words[1])
      asked.calls = *++words;
    else if (strcmp(*words, "--all") == 0)
      asked.all = true;
    else if (**words != '-')
      asked.pattern = *words;
    else if (strcmp(*words, "--families") != 0)
      return KILN_FAIL(
          KILN_INVALID,
          "usage: compile_kernels [PATTERN | --families] [--all] [--calls FILE] [--target sm_NN] [--seed N]");
  }
  return KILN_OK;
}

int main(int argc, char **argv) {
  (void)argc;
  kiln_nvrtc_info nvrtc;
  if (kiln_nvrtc_open(&nvrtc) != KILN_OK) {
    printf("skipped: %s\n", kiln_last_error());
    return SKIPPED;
  }
  setvbuf(stdout, NULL, _IOLBF, 0);
  asked.nvrtc = 100 * nvrtc.major + nvrtc.minor;
  jobs = calloc(MAX_JOBS, sizeof *jobs);
  kiln_status status = jobs ? read_arguments(argv + 1) : KILN_NO_MEMORY();
  if (status == KILN_OK) status = kiln_context_create(NULL, &context);
  if (status == KILN_OK) status = asked.calls ? add_calls(asked.calls) : add_families();
  if (status == KILN_OK) status = kiln_parallel_for(job_count, kiln_cpu_count(), run_job, NULL);
  if (status == KILN_OK)
    printf("NVRTC %d.%d: %d passed, %d failed\n", nvrtc.major, nvrtc.minor, job_count - failures, failures);
  else
    printf("%s\n", kiln_last_error());
  kiln_context_destroy(context);
  free(jobs);
  return status != KILN_OK || failures || job_count == 0;
}
