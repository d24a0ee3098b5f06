#include "check/suite.h"

#include "base/integer.h"
#include "base/random.h"
#include "check/pattern.h"
#include "operator/problem.h"
#include "operator/sample.h"
#include "registry/registry.h"

#include <stdlib.h>

static void note(kiln_suite *suite, const kiln_family *family, kiln_outcome outcome, const char *subject,
                 const char *reason) {
  suite->tally[outcome]++;
  suite->report(suite->data, family, outcome, subject, reason);
}

static kiln_status add(kiln_suite *suite, const kiln_case *test) {
  int count = suite->case_count;
  if ((count & (count - 1)) == 0) {
    kiln_case *cases = realloc(suite->cases, kiln_max((int64_t)2 * count, 1) * sizeof *cases);
    if (!cases) return KILN_NO_MEMORY();
    suite->cases = cases;
  }
  suite->cases[suite->case_count++] = *test;
  return KILN_OK;
}

/* ---- Made-up cases ---- */

/* The pairs of knob values that operator `index` has and no chosen operator has. A knob also pairs with itself. */
static int new_pairs(const kiln_family *family, const bool *chosen, int index) {
  int knobs = kiln_family_knob_count(family), operators = kiln_family_operator_count(family), pairs = 0;
  const int *own = kiln_family_operator(family, index).config;
  for (int i = 0; i < knobs; i++)
    for (int j = i; j < knobs; j++) {
      bool covered = false;
      for (int other = 0; other < operators && !covered; other++) {
        const int *config = kiln_family_operator(family, other).config;
        covered = chosen[other] && config[i] == own[i] && config[j] == own[j];
      }
      pairs += !covered;
    }
  return knobs ? pairs : !chosen[index];
}

void kiln_cover_knob_pairs(const kiln_family *family, const bool *eligible, uint64_t seed, bool *chosen) {
  int count = kiln_family_operator_count(family);
  kiln_random random = kiln_random_start(seed, 0);
  for (;;) {
    int start = (int)kiln_random_below(&random, count), best = 0, most = 0;
    for (int i = 0; i < count; i++) {
      int index = (start + i) % count, pairs = eligible[index] ? new_pairs(family, chosen, index) : 0;
      if (pairs > most) best = index, most = pairs;
    }
    if (most == 0) return;
    chosen[best] = true;
  }
}

static kiln_status add_operators(kiln_suite *suite, const kiln_family *family, int device, const bool *chosen,
                                 int least_each) {
  int count = kiln_family_operator_count(family), operators = 0, number = 0;
  for (int i = 0; i < count; i++) operators += chosen[i];
  int rounds = family->tier == KILN_TIER_TUNED ? suite->rounds : (suite->rounds + 1) / 2;
  int each = (int)kiln_max(least_each, kiln_ceil_div((int64_t)rounds * KILN_CASE_SHAPES, kiln_max(operators, 1)));
  for (int i = 0; i < count; i++)
    for (int turn = 0; chosen[i] && turn < each; turn++) {
      kiln_operator op = kiln_family_operator(family, i);
      kiln_case test;
      if (kiln_case_invent(op, device, suite->seed, number, &test) != KILN_OK) {
        note(suite, family, KILN_SKIPPED, kiln_operator_name_of(op).text, kiln_last_error());
        break;
      }
      KILN_TRY(add(suite, &test));
      number++;
    }
  if (number == 0) note(suite, family, KILN_FAILED, family->name, "it accepts no call that could be made up");
  return KILN_OK;
}

/* Why a family can have no cases on this device, or NULL. */
static const char *obstacle(const kiln_family *family, int device) {
  kiln_problem problem;
  const kiln_target *target = NULL;
  if (kiln_problem_parse_line(&problem, family->operation, "") != KILN_OK) return kiln_last_error();
  if (kiln_target_of_device(device, &target) != KILN_OK) return kiln_last_error();
  if (kiln_family_runs_on(family, target)) return NULL;
  return device == KILN_CPU ? "it needs a GPU" : "it does not run on this GPU";
}

static kiln_status add_family(kiln_suite *suite, const kiln_family *family, bool every_operator) {
  int count = kiln_family_operator_count(family), device = family->tier == KILN_TIER_CPU ? KILN_CPU : suite->device;
  bool *eligible = calloc(count, 2 * sizeof *eligible), any = false;
  if (!eligible) return KILN_NO_MEMORY();
  for (int i = 0; i < count; i++) {
    eligible[i] = kiln_operator_matches(kiln_family_operator(family, i), suite->pattern);
    any |= eligible[i];
  }
  kiln_status status = KILN_OK;
  const char *reason = obstacle(family, device);
  if (any && reason) {
    note(suite, family, KILN_SKIPPED, family->name, reason);
  } else if (any && every_operator) {
    status = add_operators(suite, family, device, eligible, KILN_CASE_SHAPES);
  } else if (any) {
    bool *chosen = eligible + count;
    kiln_cover_knob_pairs(family, eligible, suite->seed, chosen);
    status = add_operators(suite, family, device, chosen, suite->rounds);
  }
  free(eligible);
  return status;
}

kiln_status kiln_suite_add_families(kiln_suite *suite, bool every_operator) {
  const kiln_catalog *catalog = suite->context->catalog;
  for (int i = 0; i < catalog->family_count; i++) KILN_TRY(add_family(suite, catalog->families[i], every_operator));
  return KILN_OK;
}

/* ---- Given calls ---- */

kiln_status kiln_suite_add_call(kiln_suite *suite, const kiln_recipe *recipe, const kiln_options *options,
                                const char *tail, bool every_operator) {
  kiln_call call;
  kiln_candidate *candidates = NULL;
  int count = 0, first = suite->case_count;
  KILN_TRY(kiln_recipe_bind(recipe, suite->device, options, NULL, &call));
  KILN_TRY(kiln_rank(suite->context, &call, &candidates, &count));
  kiln_case test = {
      .recipe = *recipe, .device = suite->device, .options = call.options, .seed = suite->seed, .tail = tail};
  kiln_status status = KILN_OK;
  for (int i = 0; i < count && status == KILN_OK; i++) {
    test.op = candidates[i].op;
    bool wanted = !candidates[i].declined && kiln_operator_matches(test.op, suite->pattern);
    for (int j = first; j < suite->case_count && !every_operator; j++)
      wanted &= suite->cases[j].op.family != test.op.family;
    if (wanted) status = add(suite, &test);
  }
  free(candidates);
  return status;
}

kiln_status kiln_suite_add_large(kiln_suite *suite) {
  static const struct {
    const char *operation, *call, *tail;
  } calls[] = {
      {"add", "N=4294971392", "N=65536"},
      {"convert", "N=2147516416 x=bf16 out=fp16", "N=65536"},
      {"embedding", "B=524289 S=2 V=1000 D=4096", "B=2"},
      {"layernorm", "M=65537 N=32768 weight=bf16", "M=4"},
      {"layernorm", "M=1048577 N=4096 dtype=fp16 weight=fp16", "M=4"},
      {"rmsnorm_backward", "M=65537 N=32768 weight=bf16", "M=4"},
      {"softmax", "M=1048577 N=4096 dtype=fp16", "M=4"},
      {"cross_entropy", "M=65537 V=32768", "M=4"},
      {"cross_entropy_backward", "M=65537 V=32769", "M=4"},
      {"activation", "M=1048577 N=4096 activation=gelu", "M=4"},
      {"rotary", "B=524289 S=2 H=32 P=2", "B=2"},
      {"gemm", "B=513 M=2048 N=2048 K=2048", "B=1 M=8"},
      {"gemm", "M=1048577 N=4096 K=64", "M=8"},
      {"gemm", "M=1048577 N=64 K=4096", "M=8"},
      {"gemm", "M=1048577 N=64 K=4096 dtype=fp32", "M=8"},
      {"gemm",
       "M=1048577 N=4096 K=64 epilogue=D=accum*r;p=accum operand_names=r operand0=bf16 stored_names=p stored0=bf16",
       "M=8"},
      {"quantize", "M=1048577 K=4096 granularity=1x128", "M=4"},
      {"attention", "B=65536 S=65 T=65 H=8 G=8 D=64 causal=1", "B=2"},
  };
  const kiln_target *target = NULL;
  KILN_TRY(kiln_target_of_device(suite->device, &target));
  for (int i = 0; i < KILN_COUNT(calls); i++) {
    kiln_recipe recipe;
    KILN_TRY(kiln_recipe_parse_line(&recipe, kiln_operation_named(calls[i].operation), calls[i].call));
    if (target->arch && kiln_sample_bytes(&recipe) < 0.8 * (double)target->memory_bytes)
      KILN_TRY(kiln_suite_add_call(suite, &recipe, NULL, calls[i].tail, false));
    else
      note(suite, NULL, KILN_SKIPPED, calls[i].operation, "a large case needs a GPU with more memory");
  }
  return KILN_OK;
}

/* ---- Running ---- */

/* Compiling and comparing go on in every thread, but only one case at a time runs its kernels. A fault on a GPU fails
 * all later work there, and this way the case that caused it is known. */
typedef struct {
  kiln_suite *suite;
  kiln_mutex mutex;
  const kiln_case *running, *fatal;
} runner;

static void note_case(kiln_suite *suite, kiln_outcome outcome, const kiln_case *test, const char *reason) {
  kiln_text command = {0};
  kiln_case_describe(test, &command);
  note(suite, test->op.family, outcome, kiln_text_get(&command), reason);
  free(command.data);
}

static void begin_kernels(void *data, const kiln_case *test) {
  runner *r = data;
  kiln_mutex_lock(&r->mutex);
  r->running = test;
  note_case(r->suite, KILN_RUNNING, test, "");
}

static void end_kernels(void *data, kiln_status status) {
  runner *r = data;
  if (status == KILN_DEVICE_ERROR && !r->fatal) {
    char *message = kiln_format("%s", kiln_last_error());
    if (kiln_synchronize(r->running->device, NULL) != KILN_OK) r->fatal = r->running;
    if (message) kiln_set_error("%s", message);
    free(message);
  }
  kiln_mutex_unlock(&r->mutex);
}

static kiln_status run_one(void *data, int64_t index) {
  runner *r = data;
  const kiln_case *test = &r->suite->cases[index];
  kiln_case_watcher watcher = {.begin = begin_kernels, .end = end_kernels, .data = r};
  kiln_status status = kiln_case_run(r->suite->context, test, &watcher);

  kiln_mutex_lock(&r->mutex);
  if (status == KILN_OK)
    note_case(r->suite, KILN_PASSED, test, "");
  else if (status == KILN_DEVICE_ERROR && r->fatal && r->fatal != test)
    r->suite->tally[KILN_SKIPPED]++;
  else
    note_case(r->suite, KILN_FAILED, test, kiln_last_error());
  kiln_mutex_unlock(&r->mutex);
  return KILN_OK;
}

kiln_status kiln_suite_run(kiln_suite *suite) {
  int threads = kiln_cpu_count();
  for (int i = 0; i < suite->case_count; i++)
    if (suite->cases[i].tail) threads = 1; /* each takes much of the GPU's memory */
  runner r = {.suite = suite};
  kiln_mutex_init(&r.mutex);
  kiln_status status = kiln_parallel_for(suite->case_count, threads, run_one, &r);
  free(suite->cases);
  suite->cases = NULL, suite->case_count = 0;
  return status;
}
