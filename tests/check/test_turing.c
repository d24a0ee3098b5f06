/* A T4, which has no tensor cores that Kiln uses. `kiln check --family general` covers its general kernels one by one,
 * and this the operations that are made of them. */
#include "support/expect.h"

#include "check/case.h"
#include "operator/problem.h"
#include "registry/registry.h"

#include <stdlib.h>

static const kiln_target *turing(void) {
  const kiln_target *target = NULL;
  assert_ok(kiln_target_named("sm_75", &target));
  return target;
}

/* A composite that runs on a T4 only makes calls, whatever its tier. */
static bool is_plain(const kiln_family *family) {
  return (family->tier == KILN_TIER_GENERAL || family->composite) && kiln_family_runs_on(family, turing());
}

/* The operator that serves any call of an operation on a T4. */
static kiln_operator plain_operator(const kiln_operation *operation) {
  const kiln_catalog *catalog = kiln_registry();
  int i = 0;
  while (i < catalog->family_count && !(catalog->families[i]->operation == operation && is_plain(catalog->families[i])))
    i++;
  if (i == catalog->family_count) fail_msg("%s has no general family", operation->name);
  return kiln_family_operator(catalog->families[i], 0);
}

static void expect_choices_for_turing(kiln_context *context, const kiln_case *test) {
  kiln_problem problem = {test->recipe, test->options};
  kiln_call call;
  kiln_choice choice;
  kiln_artifact *artifact = NULL;
  assert_ok(kiln_problem_furnish(&problem, 0, true));
  assert_ok(kiln_problem_bind(&problem, 0, turing(), &call));
  assert_ok(kiln_resolve(&(kiln_chooser){context, .mode = KILN_TUNE_STATIC}, &call, &choice, &artifact));
  for (int i = -1; i < artifact->child_count; i++) {
    const kiln_family *family = (i < 0 ? artifact->op : artifact->children[i].op).family;
    if (family->min_arch > turing()->arch || family->instruction || family->tier == KILN_TIER_CPU)
      fail_msg("%s gets %s", call.operation->name, family->name);
  }
  kiln_artifact_destroy(artifact);
  kiln_problem_release(&problem);
}

static void no_call_gets_a_family_of_a_later_gpu(void **state) {
  (void)state;
  kiln_context *context = NULL;
  assert_ok(kiln_context_create(NULL, &context));
  for (int i = 0; i < context->catalog->operation_count; i++)
    for (int number = 0; number < 2 * KILN_CASE_SHAPES; number++) {
      kiln_case test;
      assert_ok(kiln_case_invent_for(plain_operator(context->catalog->operations[i]), turing(), 0, number, &test));
      expect_choices_for_turing(context, &test);
    }
  kiln_context_destroy(context);
}

static void composites_are_right_with_general_kernels_alone(void **state) {
  (void)state;
  static const kiln_family *families[KILN_MAX_OPERATORS];
  const kiln_catalog *all = kiln_registry();
  kiln_catalog plain = {all->operations, all->operation_count, families, 0};
  if (kiln_gpu_count() == 0) skip();
  for (int i = 0; i < all->family_count; i++)
    if (all->families[i]->tier == KILN_TIER_CPU || is_plain(all->families[i]))
      families[plain.family_count++] = all->families[i];

  kiln_context *context = NULL;
  int cases = 0;
  assert_ok(kiln_context_open(&plain, NULL, &context));
  for (int i = 0; i < all->operation_count; i++) {
    kiln_case test;
    kiln_operator op = plain_operator(all->operations[i]);
    if (!op.family->composite) continue;
    assert_ok(kiln_case_invent(op, 0, 0, 0, &test));
    if (kiln_case_run(context, &test, NULL) != KILN_OK) fail_msg("%s: %s", op.family->name, kiln_last_error());
    cases++;
  }
  assert_true(cases > 0);
  kiln_context_destroy(context);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(no_call_gets_a_family_of_a_later_gpu),
      cmocka_unit_test(composites_are_right_with_general_kernels_alone),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
