/* The harness must catch faulty operators, and its cases must cover what it promises. */
#include "support/expect.h"

#include "base/integer.h"
#include "check/pattern.h"
#include "check/suite.h"
#include "dispatch/reference.h"
#include "ops/attention/attention.h"
#include "ops/gemm/gemm.h"
#include "registry/registry.h"

#include <stdlib.h>
#include <string.h>

static kiln_context *context;

/* ---- Faulty operators: the reference, with a change before or after it ---- */

typedef enum {
  NO_FAULT,
  DROPS_A_TERM,
  SKIPS_A_ROW,
  TRUNCATES,
  ROUNDS_TO_HALF,
  WRITES_PAST_THE_END,
  WRITES_BEFORE_THE_START,
  WRITES_A_GAP,
  WRITES_AN_INPUT,
  READS_A_GAP
} fault;

static void spoil_each(const kiln_tensor *out, fault kind) {
  for (int64_t i = 0; i < kiln_tensor_elements(out); i++) {
    uint16_t half = 0;
    double value = kiln_tensor_get(out, i);
    kiln_store(&half, KILN_FLOAT16, 0, value);
    kiln_tensor_set(out, i, kind == TRUNCATES ? value * (1 - 0x1.2p-8) : kiln_load(&half, KILN_FLOAT16, 0));
  }
}

static kiln_status run_faulty_gemm(kiln_job *job, const kiln_call *given, const void *config) {
  fault kind = (fault) * (const int *)config;
  kiln_call call = *given;
  kiln_gemm_args *args = (kiln_gemm_args *)&call.args;
  if (kind == DROPS_A_TERM) args->a.shape[2] = args->b.shape[1] = --call.size[GEMM_K];
  if (kind == SKIPS_A_ROW) args->a.shape[1] = args->out.shape[1] = --call.size[GEMM_M];
  if (kind == READS_A_GAP) args->a.data = (char *)args->a.data + kiln_dtype_size(args->a.dtype);
  KILN_TRY(kiln_gemm_cpu.run(job, &call, NULL));
  if (kind == TRUNCATES || kind == ROUNDS_TO_HALF) spoil_each(&args->out, kind);
  if (kind == WRITES_PAST_THE_END) kiln_tensor_set(&args->out, kiln_tensor_elements(&args->out), 0);
  if (kind == WRITES_BEFORE_THE_START) kiln_tensor_set(&args->out, -1, 0);
  if (kind == WRITES_A_GAP) kiln_tensor_set(&args->out, call.size[GEMM_N], 0);
  if (kind == WRITES_AN_INPUT) kiln_tensor_set(&args->b, 3, 100);
  return KILN_OK;
}

static const kiln_family faulty_gemm = {
    .name = "gemm_faulty", .operation = &kiln_gemm_operation, .knobs = {"fault"}, .run = run_faulty_gemm};

static kiln_status run_case(kiln_operator op, const char *words, const char *tail) {
  kiln_case test = {.op = op, .device = KILN_CPU, .tail = tail};
  kiln_options_init(&test.options, sizeof test.options);
  assert_ok(kiln_recipe_parse_line(&test.recipe, op.family->operation, words));
  return kiln_case_run(context, &test, NULL);
}

static void expect_caught(fault kind, const char *words, const char *message) {
  assert_ok(run_case((kiln_operator){&faulty_gemm, &(int){NO_FAULT}}, words, NULL));
  assert_int_equal(run_case((kiln_operator){&faulty_gemm, &(int){kind}}, words, NULL), KILN_INVALID);
  expect_text(kiln_last_error(), message);
}

static void small_wrongs_in_the_values_are_caught(void **state) {
  (void)state;
  expect_caught(DROPS_A_TERM, "M=8 N=16 K=8192", "against gemm_cpu, out[");
  expect_caught(SKIPS_A_ROW, "M=8 N=16 K=32", "out[0, 7, 0] is");
  expect_caught(TRUNCATES, "M=8 N=16 K=32", "elements are beyond");
  expect_caught(ROUNDS_TO_HALF, "M=8 N=16 K=256 out=fp32", "elements are beyond");
  expect_caught(READS_A_GAP, "M=8 N=16 K=32 a=padded", "nan");
}

static void stray_writes_are_caught(void **state) {
  (void)state;
  expect_caught(WRITES_PAST_THE_END, "M=8 N=15 K=32", "a write 0 bytes past the end of out");
  expect_caught(WRITES_BEFORE_THE_START, "M=8 N=16 K=32 out=misaligned", "a write 2 bytes before out");
  expect_caught(WRITES_A_GAP, "M=8 N=16 K=32 c=padded out=c", "a gap between the elements of c, at byte 32");
  expect_caught(WRITES_AN_INPUT, "M=8 N=16 K=32", "a write to the input b, at byte 6");
}

static void a_tail_compares_the_last_rows(void **state) {
  (void)state;
  const char *words = "B=3 M=40 N=16 K=32 bias=fp32";
  assert_ok(run_case((kiln_operator){&faulty_gemm, &(int){NO_FAULT}}, words, "B=1 M=2"));
  assert_int_equal(run_case((kiln_operator){&faulty_gemm, &(int){SKIPS_A_ROW}}, words, "B=1 M=2"), KILN_INVALID);
  const char *const wrong_tails[] = {"M=41", "M=2", "B=1 K=8", "B=1 M=2 c=fp32", "B=1 M=2 bias=fp16"};
  for (int i = 0; i < KILN_COUNT(wrong_tails); i++) {
    assert_int_equal(run_case((kiln_operator){&faulty_gemm, &(int){NO_FAULT}}, words, wrong_tails[i]), KILN_INVALID);
    expect_text(kiln_last_error(), "the tail");
  }
}

static kiln_status run_without_the_last_key(kiln_job *job, const kiln_call *given, const void *config) {
  kiln_call call = *given;
  kiln_attention_args *args = (kiln_attention_args *)&call.args;
  args->k.shape[1] = args->v.shape[1] = --call.size[ATTENTION_T];
  return kiln_attention_cpu.run(job, &call, config);
}

/* The tolerance is at its loosest here: a tuned operator, bfloat16, and two products. */
static void one_lost_key_among_hundreds_is_caught(void **state) {
  (void)state;
  static const kiln_family family = {
      .name = "attention_faulty", .operation = &kiln_attention_operation, .run = run_without_the_last_key};
  kiln_recipe recipe;
  kiln_sample *sample = NULL;
  kiln_reference *reference = NULL;
  kiln_verdict verdict;
  assert_ok(kiln_recipe_parse_line(&recipe, family.operation, "B=1 S=64 T=600 H=1 D=64"));
  assert_ok(kiln_sample_create(&recipe, (kiln_sample_settings){.device = KILN_CPU}, &sample));
  assert_ok(kiln_reference_create(context, &recipe, KILN_CPU, 0, INT64_MAX, &reference));
  assert_ok(family.run(NULL, &sample->call, NULL));
  assert_ok(kiln_reference_judge(reference, &sample->call, KILN_TIER_TUNED, &verdict));
  expect_text(verdict.fault, "elements are beyond");
  kiln_reference_destroy(reference);
  kiln_sample_destroy(sample);
}

/* ---- Coverage ---- */

static const kiln_target *hopper(void) {
  const kiln_target *target = NULL;
  assert_ok(kiln_target_named("sm_90", &target));
  return target;
}

static void made_up_cases_are_accepted_and_varied(void **state) {
  (void)state;
  kiln_operator op = kiln_family_operator(&kiln_gemm_sm90, 0);
  unsigned layouts = 0, dtypes = 0, activations = 0, sides[KILN_MAX_DIMENSIONS] = {0};
  bool aliased = false, deep = false, wide = false;
  for (int number = 0; number < 32 * KILN_CASE_SHAPES; number++) {
    kiln_case test;
    kiln_call call;
    assert_ok(kiln_case_invent_for(op, hopper(), 5, number, &test));
    assert_ok(kiln_recipe_bind(&test.recipe, 0, &test.options, hopper(), &call));
    assert_null(kiln_operator_declines(op, &call));
    for (int i = 0; i < kiln_gemm_operation.field_count; i++) {
      const kiln_ingredient *ingredient = &test.recipe.fields[i];
      if (ingredient->dtype) layouts |= ingredient->layout, dtypes |= KILN_DTYPE_BIT(ingredient->dtype);
      aliased |= ingredient->same_as != NULL;
    }
    activations |= 1U << ((const kiln_gemm_args *)kiln_call_args(&call))->activation;
    int64_t tiles = call.size[GEMM_B];
    for (int d = GEMM_M; d <= GEMM_K; d++) {
      int64_t tile = op.family->tile(op.config, d);
      sides[d] |= call.size[d] < tile ? 1 : call.size[d] == tile ? 2 : 4;
      if (d != GEMM_K) tiles *= kiln_ceil_div(call.size[d], tile);
      if (d == GEMM_K) deep |= call.size[d] > 8 * tile;
    }
    wide |= tiles > 2 * hopper()->sm_count;
  }
  assert_int_equal(layouts, (1U << KILN_LAYOUT_COUNT) - 1);
  assert_int_equal(dtypes, KILN_FLOATS);
  assert_int_equal(activations, (2U << KILN_REGLU) - 1);
  assert_true(aliased && deep && wide);
  for (int d = GEMM_M; d <= GEMM_K; d++) assert_int_equal(sides[d], 7);
}

static void every_operator_has_a_case_on_an_h100(void **state) {
  (void)state;
  const kiln_catalog *catalog = kiln_registry();
  for (int i = 0; i < catalog->family_count; i++) {
    const kiln_family *family = catalog->families[i];
    for (int o = 0; kiln_family_runs_on(family, hopper()) && o < kiln_family_operator_count(family); o++) {
      kiln_case test;
      kiln_operator op = kiln_family_operator(family, o);
      if (kiln_case_invent_for(op, hopper(), 0, o, &test) != KILN_OK)
        fail_msg("%s: %s", kiln_operator_name_of(op).text, kiln_last_error());
    }
  }
}

static void a_case_is_reproduced_by_its_words(void **state) {
  (void)state;
  const kiln_catalog *catalog = kiln_registry();
  for (int i = 0; i < catalog->family_count; i++) {
    const kiln_family *family = catalog->families[i];
    if (family->tier == KILN_TIER_CPU || family->operation->id == KILN_OP_TRANSFORMER) continue;
    if (!kiln_family_runs_on(family, hopper())) continue;
    for (int number = 0; number < 2 * KILN_CASE_SHAPES; number++) {
      kiln_case test;
      kiln_recipe parsed;
      kiln_text words = {0};
      kiln_call before, after;
      assert_ok(kiln_case_invent_for(kiln_family_operator(family, 0), hopper(), 9, number, &test));
      kiln_recipe_describe(&test.recipe, &words);
      assert_ok(kiln_recipe_parse_line(&parsed, family->operation, strchr(words.data, ' ')));
      assert_ok(kiln_recipe_bind(&test.recipe, 0, NULL, hopper(), &before));
      assert_ok(kiln_recipe_bind(&parsed, 0, NULL, hopper(), &after));
      for (int f = 0; f < family->operation->field_count; f++) {
        const kiln_field *field = &family->operation->fields[f];
        if (field->type != KILN_FIELD_TEXT) continue;
        const char **given = kiln_member(&before.args.header, field->offset),
                   **read = kiln_member(&after.args.header, field->offset);
        if (*given && *read && strcmp(*given, *read) == 0) *read = *given; /* each recipe has its own copy */
      }
      if (memcmp(before.args.bytes, after.args.bytes, family->operation->args_size) != 0) fail_msg("%s", words.data);
      free(words.data);
    }
  }
}

static void a_few_operators_have_every_pair_of_knob_values(void **state) {
  (void)state;
  enum { KNOBS = 4, COUNT = 81 };
  int configs[COUNT][KNOBS];
  bool eligible[COUNT], chosen[COUNT] = {0}, seen[KNOBS][KNOBS][3][3] = {0};
  for (int i = 0; i < COUNT; i++) {
    eligible[i] = true;
    for (int knob = 0, rest = i; knob < KNOBS; knob++, rest /= 3) configs[i][knob] = rest % 3;
  }
  const kiln_family family = {.knobs = {"a", "b", "c", "d"}, .configs = configs, .config_count = COUNT};
  kiln_cover_knob_pairs(&family, eligible, 1, chosen);
  int operators = 0, pairs = 0;
  for (int i = 0; i < COUNT; i++) {
    operators += chosen[i];
    for (int a = 0; chosen[i] && a < KNOBS; a++)
      for (int b = a + 1; b < KNOBS; b++) {
        pairs += !seen[a][b][configs[i][a]][configs[i][b]];
        seen[a][b][configs[i][a]][configs[i][b]] = true;
      }
  }
  assert_int_equal(pairs, 6 * 9);
  assert_in_range(operators, 9, 15);
}

static const char *decline_everything(const kiln_call *call, const void *config) {
  (void)call, (void)config;
  return "no";
}

static void ignore(void *data, const kiln_family *family, kiln_outcome outcome, const char *subject,
                   const char *reason) {
  (void)data, (void)family, (void)outcome, (void)subject, (void)reason;
}

static void a_suite_counts_faulty_and_untestable_families_as_failures(void **state) {
  (void)state;
  kiln_family picky = faulty_gemm, faulty = faulty_gemm;
  picky.name = "gemm_picky", picky.declines = decline_everything;
  picky.configs = faulty.configs = &(int){WRITES_BEFORE_THE_START};
  picky.config_count = faulty.config_count = 1;
  const kiln_family *families[] = {&kiln_gemm_cpu, &picky, &faulty};
  const kiln_operation *operation = &kiln_gemm_operation;
  const kiln_catalog catalog = {&operation, 1, families, 3};
  kiln_suite suite = {.device = KILN_CPU, .rounds = 1, .report = ignore};
  assert_ok(kiln_context_open(&catalog, NULL, &suite.context));
  assert_ok(kiln_suite_add_families(&suite, false));
  assert_int_equal(suite.tally[KILN_FAILED], 1);
  int each = suite.case_count / 2;
  assert_ok(kiln_suite_run(&suite));
  assert_int_equal(suite.tally[KILN_PASSED], each);
  assert_int_equal(suite.tally[KILN_FAILED], each + 1);
  kiln_context_destroy(suite.context);
}

static void patterns_match_whole_words(void **state) {
  (void)state;
  kiln_operator op = {&faulty_gemm, &(int){12}};
  const char *const fitting[] = {NULL, "", "gemm", "faulty", "gemm_faulty fault=12", " fault=12,gemm "};
  const char *const others[] = {"gem", "gemm_fault", "fault=1", "fault", "faulty fault=3", "attention"};
  for (int i = 0; i < KILN_COUNT(fitting); i++) assert_true(kiln_operator_matches(op, fitting[i]));
  for (int i = 0; i < KILN_COUNT(others); i++) assert_false(kiln_operator_matches(op, others[i]));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(small_wrongs_in_the_values_are_caught),
      cmocka_unit_test(stray_writes_are_caught),
      cmocka_unit_test(a_tail_compares_the_last_rows),
      cmocka_unit_test(one_lost_key_among_hundreds_is_caught),
      cmocka_unit_test(made_up_cases_are_accepted_and_varied),
      cmocka_unit_test(every_operator_has_a_case_on_an_h100),
      cmocka_unit_test(a_case_is_reproduced_by_its_words),
      cmocka_unit_test(a_few_operators_have_every_pair_of_knob_values),
      cmocka_unit_test(a_suite_counts_faulty_and_untestable_families_as_failures),
      cmocka_unit_test(patterns_match_whole_words),
  };
  if (kiln_context_create(NULL, &context) != KILN_OK) return 1;
  int failures = cmocka_run_group_tests(tests, NULL, NULL);
  kiln_context_destroy(context);
  return failures;
}
