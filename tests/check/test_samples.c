/* Recipes, and the samples made from them. */
#include "support/expect.h"

#include "base/integer.h"
#include "kiln/gemm.h"
#include "measure/compare.h"
#include "measure/excerpt.h"
#include "operator/sample.h"
#include "registry/registry.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static kiln_recipe recipe_of(const char *operation, const char *words) {
  kiln_recipe recipe;
  assert_ok(kiln_recipe_parse_line(&recipe, kiln_operation_named(operation), words));
  return recipe;
}

static void expect_words(const char *operation, const char *words, const char *in_full) {
  kiln_recipe recipe = recipe_of(operation, words);
  kiln_text text = {0};
  kiln_recipe_describe(&recipe, &text);
  assert_string_equal(text.data + strlen(operation) + 1, in_full);
  free(text.data);
}

static void what_is_left_unsaid_is_typical(void **state) {
  (void)state;
  expect_words("gemm", "M=16", "B=1 M=16 N=4096 K=4096 a=bfloat16 b=bfloat16,transposed out=bfloat16");
  expect_words("gemm", "a=fp16 b=dense out=c alpha=0.5",
               "B=1 M=4096 N=4096 K=4096 a=float16 b=float16,dense c=bfloat16 out=c alpha=0.5");
  expect_words("attention", "S=100 H=6 dtype=fp16 lse=dense mask=dense",
               "B=4 S=100 T=100 H=6 G=6 D=128 N=5 q=float16 k=float16 v=float16 mask=bool out=float16 lse=float32");
  expect_words("embedding", "B=2x3 S=2000",
               "B=2x3 S=2000 D=768 V=50257 P=2000 T=2 ids=int32 weight=bfloat16 out=bfloat16");
}

/* The harness would pass over a variant that is not a valid call. */
static void every_variant_is_a_valid_call(void **state) {
  (void)state;
  const kiln_catalog *catalog = kiln_registry();
  for (int i = 0; i < catalog->operation_count; i++) {
    const kiln_operation *operation = catalog->operations[i];
    for (const char *const *words = operation->variants; words && *words; words++) {
      kiln_problem problem;
      kiln_call call;
      assert_ok(kiln_problem_parse_line(&problem, operation, *words));
      assert_ok(kiln_problem_furnish(&problem, KILN_CPU, true));
      assert_ok(kiln_problem_bind(&problem, KILN_CPU, NULL, &call));
      kiln_problem_release(&problem);
    }
  }
}

static void expect_strides(const char *layout, int64_t b, int64_t s, int64_t h, int64_t d) {
  char *words = kiln_format("B=2 S=3 H=5 D=7 q=%s", layout);
  kiln_recipe recipe = recipe_of("attention", words);
  free(words);
  assert_memory_equal(kiln_recipe_tensor(&recipe, 0, KILN_CPU).strides, ((int64_t[]){b, s, h, d}), 4 * sizeof b);
}

static void layouts_give_these_strides(void **state) {
  (void)state;
  expect_strides("dense", 105, 35, 7, 1);
  expect_strides("transposed", 105, 35, 1, 5);
  expect_strides("permuted", 105, 7, 21, 1);
  expect_strides("padded", 120, 40, 8, 1);
  expect_strides("strided", 210, 70, 14, 2);
  expect_strides("broadcast,padded", 0, 40, 8, 1);
}

static void bad_words_are_refused_by_name(void **state) {
  (void)state;
  static const char *const rows[][2] = {
      {"M", "M: expected NAME=VALUE"},
      {"Q=1", "there are: dtype B M N K a b"},
      {"M=-1", "M=-1: a size is a whole number"},
      {"M=", "a size is a whole number"},
      {"M=1e3", "a size is a whole number"},
      {"M=2x3", "too many dimensions"},
      {"M=99999999999999999999", "at most 2^48"},
      {"dtype=fp8", "no such dtype"},
      {"a=sideways", "'sideways' is not a dtype"},
      {"out=a", "'a' is not a dtype, an input that this may be"},
      {"alpha=big", "it takes a number"},
      {"activation=tanh", "one of: none relu"},
  };
  kiln_recipe recipe;
  for (int i = 0; i < KILN_COUNT(rows); i++) {
    assert_int_equal(kiln_recipe_parse_line(&recipe, kiln_operation_named("gemm"), rows[i][0]), KILN_INVALID);
    expect_text(kiln_last_error(), rows[i][1]);
  }
  assert_int_equal(kiln_recipe_parse_line(&recipe, kiln_operation_named("transformer"), ""), KILN_UNSUPPORTED);
}

static double *values_of(const kiln_tensor *tensor) {
  kiln_excerpt excerpt;
  double *values = NULL;
  kiln_excerpt_choose(&excerpt, tensor, INT64_MAX);
  assert_ok(kiln_excerpt_read(&excerpt, tensor, &values));
  return values;
}

/* Each of a and b is longer than the period with which values repeat. */
static void expect_sets(int device) {
  enum { ELEMENTS = 600 * 1024 };
  kiln_recipe recipe = recipe_of("gemm", "M=600 N=600 K=1024");
  kiln_sample *sample = NULL, *other = NULL;
  assert_ok(kiln_sample_create(&recipe, (kiln_sample_settings){.device = device, .sets = 3}, &sample));
  assert_ok(kiln_sample_create(&recipe, (kiln_sample_settings){.device = KILN_CPU}, &other));
  kiln_call call;
  kiln_sample_call(sample, 2, &call);
  const kiln_gemm_args *last = kiln_call_args(&call), *first = kiln_call_args(&sample->call);
  assert_true((char *)last->a.data >= (char *)first->a.data + 2 * kiln_tensor_bytes(&first->a));

  double *a = values_of(&last->a), *b = values_of(&last->b), *out = values_of(&last->out);
  double *twin = values_of(&((const kiln_gemm_args *)kiln_call_args(&other->call))->a);
  assert_memory_equal(a, twin, ELEMENTS * sizeof *a);
  assert_true(fabs(kiln_magnitude_of(a, ELEMENTS).rms - 1) < 0.01);
  assert_true(fabs(kiln_magnitude_of(b, ELEMENTS).rms * 32 - 1) < 0.01);
  assert_true(isnan(out[0]) && isnan(out[600 * 600 - 1]));
  free(a), free(b), free(out), free(twin);

  assert_ok(kiln_sample_set_workspace(sample, 100));
  assert_ok(kiln_sample_verify(sample, UINT64_MAX));
  assert_ok(kiln_copy((char *)sample->call.options.workspace + 99, device, "ab", KILN_CPU, 2, NULL));
  assert_int_equal(kiln_sample_verify(sample, 0), KILN_INVALID);
  assert_string_equal(kiln_last_error(), "a write 0 bytes past the end of the workspace");
  assert_ok(kiln_sample_reset(sample));
  assert_ok(kiln_sample_verify(sample, 0));
  kiln_sample_destroy(sample);
  kiln_sample_destroy(other);
}

static void sets_hold_the_same_normal_values(void **state) {
  (void)state;
  expect_sets(KILN_CPU);
}

static void so_do_those_on_a_gpu(void **state) {
  (void)state;
  if (kiln_gpu_count() == 0) skip();
  expect_sets(0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(what_is_left_unsaid_is_typical), cmocka_unit_test(layouts_give_these_strides),
      cmocka_unit_test(bad_words_are_refused_by_name),  cmocka_unit_test(sets_hold_the_same_normal_values),
      cmocka_unit_test(so_do_those_on_a_gpu),           cmocka_unit_test(every_variant_is_a_valid_call),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
