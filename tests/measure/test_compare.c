/* The comparator, and the statistics and random numbers that measuring rests on. */
#include "support/expect.h"

#include "base/random.h"
#include "measure/compare.h"
#include "measure/statistics.h"

#include <math.h>

static const kiln_tolerance loose_norm = {.atol = 0.5, .rtol = 0.125, .norm = INFINITY};

static bool passes(double found, double expected) { return kiln_compare(&found, &expected, 1, loose_norm).passed; }

static void the_bound_is_the_larger_of_the_two_and_not_their_sum(void **state) {
  (void)state;
  assert_true(passes(0.5, 0));
  assert_false(passes(0.5001, 0));
  assert_true(passes(-90, -80));
  assert_false(passes(-90.25, -80));
  assert_false(passes(80, -80));
}

static void the_relative_bound_scales_with_the_expected_value(void **state) {
  (void)state;
  assert_true(passes(70, 80));
  assert_false(passes(80, 70));
}

static void nan_and_infinity_pass_only_where_expected(void **state) {
  (void)state;
  const double values[] = {1, NAN, INFINITY, -INFINITY};
  const kiln_tolerance boundless = {INFINITY, INFINITY, INFINITY};
  for (int i = 0; i < 4; i++)
    for (int j = 0; j < 4; j++) assert_int_equal(kiln_compare(&values[i], &values[j], 1, boundless).passed, i == j);
}

static void the_worst_element_is_the_furthest_beyond_its_own_bound(void **state) {
  (void)state;
  const double expected[] = {1, 1000, 0, 2}, found[] = {1, 1130, 3, 2.25};
  kiln_comparison result = kiln_compare(found, expected, 4, loose_norm);
  assert_false(result.passed);
  assert_int_equal(result.wrong, 2);
  assert_int_equal(result.worst, 2);
  assert_true(result.largest == 130);
}

static void the_norm_catches_a_bias_that_each_element_hides(void **state) {
  (void)state;
  const double expected[] = {3, -4, -INFINITY}, found[] = {3.3, -4.4, -INFINITY};
  kiln_comparison result = kiln_compare(found, expected, 3, (kiln_tolerance){.atol = 1, .norm = 0.09});
  assert_false(result.passed);
  assert_int_equal(result.wrong, 0);
  assert_true(fabs(result.relative - 0.1) < 1e-12);
  assert_true(kiln_compare(found, expected, 3, (kiln_tolerance){.atol = 1, .norm = 0.11}).passed);
}

static void with_no_tolerance_only_equal_values_pass(void **state) {
  (void)state;
  const double expected[] = {0, 5}, found[] = {-0.0, 5 + 1e-15};
  kiln_comparison equal = kiln_compare(found, expected, 1, (kiln_tolerance){0});
  assert_true(equal.passed);
  assert_int_equal(equal.worst, -1);
  assert_false(kiln_compare(found, expected, 2, (kiln_tolerance){0}).passed);
  assert_true(kiln_compare(NULL, NULL, 0, (kiln_tolerance){0}).passed);
}

static void magnitudes_leave_out_what_is_not_finite(void **state) {
  (void)state;
  kiln_magnitude magnitude = kiln_magnitude_of((double[]){1, -INFINITY, -7, NAN}, 4);
  assert_true(magnitude.largest == 7 && magnitude.rms == 5);
}

static void a_summary_shrugs_off_an_outlier(void **state) {
  (void)state;
  kiln_summary odd = kiln_summarize((double[]){1000, 9, 10, 11, 8}, 5);
  assert_true(odd.count == 5 && odd.median == 10 && odd.spread == 0.2);
  assert_true(kiln_summarize((double[]){4, 2}, 2).median == 3);
  kiln_summary single = kiln_summarize((double[]){6}, 1);
  assert_true(single.median == 6 && single.spread == 0);
}

static void normal_numbers_have_the_right_moments(void **state) {
  (void)state;
  enum { COUNT = 100000 };
  kiln_random random = kiln_random_start(1, 2);
  double mean = 0, square = 0, fourth = 0;
  for (int i = 0; i < COUNT; i++) {
    double x = kiln_random_normal(&random);
    mean += x / COUNT, square += x * x / COUNT, fourth += x * x * x * x / COUNT;
  }
  assert_true(fabs(mean) < 0.02 && fabs(square - 1) < 0.02 && fabs(fourth - 3) < 0.15);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_bound_is_the_larger_of_the_two_and_not_their_sum),
      cmocka_unit_test(the_relative_bound_scales_with_the_expected_value),
      cmocka_unit_test(nan_and_infinity_pass_only_where_expected),
      cmocka_unit_test(the_worst_element_is_the_furthest_beyond_its_own_bound),
      cmocka_unit_test(the_norm_catches_a_bias_that_each_element_hides),
      cmocka_unit_test(with_no_tolerance_only_equal_values_pass),
      cmocka_unit_test(magnitudes_leave_out_what_is_not_finite),
      cmocka_unit_test(a_summary_shrugs_off_an_outlier),
      cmocka_unit_test(normal_numbers_have_the_right_moments),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
