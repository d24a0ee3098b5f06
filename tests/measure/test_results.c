/* Verdicts, result files, reports, and comparing two runs. */
#include "support/expect.h"

#include "base/integer.h"
#include "base/random.h"
#include "measure/agreement.h"
#include "measure/regression.h"
#include "measure/report.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SAMPLES = 100, TRIALS = 200 };

/* The JSON here has ' for ". */
static kiln_status parse(const char *text, size_t size, kiln_results *results) {
  char *json = kiln_format("%s", text);
  for (char *at = strchr(json, '\''); at; at = strchr(at, '\'')) *at = '"';
  kiln_status status = kiln_results_parse(json, size, "r.json", results);
  free(json);
  return status;
}

/* How often a rival is called slower, less how often faster, with 2% of noise, outliers, and 10% of shared drift. */
static int net_slower(double ratio, int *undecided) {
  int net = 0;
  *undecided = 0;
  for (int trial = 0; trial < TRIALS; trial++) {
    kiln_random random = kiln_random_start(1, trial);
    double times[2][SAMPLES];
    for (int i = 0; i < 2 * SAMPLES; i++) {
      int round = i / 2;
      double noise = 1 + 0.02 * kiln_random_normal(&random) + kiln_random_chance(&random, 0.03);
      times[i % 2][round] = (i % 2 ? ratio : 1) * noise * (1 + 0.1 * round / SAMPLES);
    }
    kiln_contrast contrast;
    assert_ok(kiln_contrast_of((kiln_series){times[1], SAMPLES}, (kiln_series){times[0], SAMPLES}, 0, &contrast));
    int sign = kiln_contrast_sign(contrast, 0.01);
    net += sign, *undecided += !sign;
  }
  return net;
}

static void a_verdict_needs_the_whole_interval_beyond_one_percent(void **state) {
  (void)state;
  int undecided = 0;
  net_slower(1, &undecided);
  assert_int_equal(undecided, TRIALS);
  net_slower(1.005, &undecided);
  assert_true(undecided >= 0.99 * TRIALS);
  assert_true(net_slower(1.03, &undecided) >= 0.95 * TRIALS);
  assert_true(net_slower(0.97, &undecided) <= -0.95 * TRIALS);
  kiln_contrast contrast;
  assert_ok(kiln_contrast_of((kiln_series){(double[]){9}, 1}, (kiln_series){(double[]){1}, 1}, 0, &contrast));
  assert_int_equal(kiln_contrast_sign(contrast, 0.01), 0);
  const kiln_series two = {(double[]){2, 2}, 2}, longer = {(double[]){2.06, 2.06}, 2};
  for (int biased = 0; biased < 2; biased++) {
    assert_ok(kiln_contrast_of(longer, two, 0.1 * biased, &contrast));
    assert_int_equal(kiln_contrast_sign(contrast, 0.01), !biased);
  }
}

static void nan_never_agrees(void **state) {
  (void)state;
  const float found[] = {1, NAN, 3, INFINITY, 10.5F};
  const double expected[] = {1, NAN, NAN, INFINITY, 10};
  kiln_elements a = {found, KILN_FLOAT32}, b = {expected, KILN_NO_DTYPE};
  assert_int_equal(kiln_agreement_of(a, b, 5, 0.3, 0.03).wrong, 2);
  assert_int_equal(kiln_agreement_of(a, b, 5, 0.3, 0.01).wrong, 3);
}

static const char sweep[] =
    "\xEF\xBB\xBF{'bench_name': '<b>NaN', 'device': {'gpu_name': 'G'},\r\n"
    " 'validation': {'comparisons': [{'kernel_a': 'a', 'kernel_b': 'w', 'passed': false, 'max_abs_diff': NaN,"
    "   'max_rel_diff': -Infinity, 'params': {'M': 1}}]},"
    " 'failures': [{'kernel_id': 'f', 'params': {'M': 1}, 'error': 'broke\\u001b[2J'}],"
    " 'results': [{'kernel_id': 'a', 'params': {'M': 1}, 'times_ms': [2, 2, 2], 'bytes_per_iter': 4e6},"
    "  {'kernel_id': 'a', 'params': {'M': 2, 'K': 3}, 'times_ms': [4, 4, 4]},"
    "  {'kernel_id': '=b,\\'', 'params': {'M': 1}, 'times_ms': [1, 1, 1]},"
    "  {'kernel_id': 'w', 'params': {'M': 1}, 'times_ms': [0.1]}]}";

static void reports_keep_names_as_text(void **state) {
  (void)state;
  static const struct {
    kiln_report_format format;
    const char *present[4], *absent;
  } expectations[] = {
      {KILN_TABLE, {"<b>NaN", "faster: -50.0%", "FAILED: broke\\x1b[2J", "2.00 GB/s"}, "\033"},
      {KILN_COLORED_TABLE, {"\033[32m=b,\"", "\033[31mw", "WRONG", "M=2, K=3"}, "\033[2J"},
      {KILN_CSV, {"kernel_id,K,M,median_ms,", "\r\n\"'=b,\"\"\",,1,1,", "\r\na,3,2,4,", ",False,,,2,,,\r\n"}, "broke"},
      {KILN_HTML, {"&#60;b&#62;NaN", "=b,&#34;", "<polyline", "FAIL</b> w against a at M=1"}, "<b>NaN"},
      {KILN_JSON, {"\"version\": 1", "\"outcome\": \"faster\"", "\"all_passed\": false", "\"<b>NaN\""}, "Infinity"},
  };
  kiln_results results;
  assert_ok(parse(sweep, strlen(sweep), &results));
  assert_true(results.count == 5 && results.point_count == 2 && results.rows[1].fastest && results.rows[2].wrong);
  for (int i = 0; i < KILN_COUNT(expectations); i++) {
    kiln_text text = {0};
    assert_ok(kiln_report(&results, expectations[i].format, &text));
    for (int part = 0; part < 4; part++) expect_text(text.data, expectations[i].present[part]);
    assert_null(strstr(text.data, expectations[i].absent));
    free(text.data);
  }
  kiln_results_free(&results);
}

#define WITH_ROW(row) "{'bench_name': 'b', 'results': [" row "]}"

static void damage_is_named(void **state) {
  (void)state;
  static const char *const damaged[][2] = {
      {"[]", "must hold a JSON object"},
      {"{'bench_name': 'b'}", "results is missing"},
      {"{'version': 2}", "version is 2"},
      {"{'bench_name': 'b', 'results': [], 'device': 3}", "device is 3"},
      {"{'bench_name': 'b', 'results': [], 'validation': {'comparisons': [1]}}", "comparisons[0]: kernel_a is missing"},
      {WITH_ROW("7"), "results[0]: it is 7"},
      {WITH_ROW("{'kernel_id': 'k', 'times_ms': []}"), "times_ms is []"},
      {WITH_ROW("{'kernel_id': 'k', 'times_ms': [1, 'x']}"), "one of times_ms is \"x\""},
      {WITH_ROW("{'kernel_id': 'k', 'times_ms': [NaN]}"), "one of times_ms is null"},
      {WITH_ROW("{'kernel_id': 'k', 'times_ms': [1], 'flops': -1}"), "flops is -1"},
      {WITH_ROW("{'kernel_id': 'k', 'times_ms': [1], 'params': {'M': []}}"), "params is"},
  };
  kiln_results results;
  for (int i = 0; i < KILN_COUNT(damaged); i++) {
    assert_int_equal(parse(damaged[i][0], strlen(damaged[i][0]), &results), KILN_INVALID);
    expect_text(kiln_last_error(), "r.json: ");
    expect_text(kiln_last_error(), damaged[i][1]);
    kiln_results_free(&results);
  }
  for (size_t size = 0; size < strlen(sweep); size++) {
    assert_int_equal(parse(sweep, size, &results), KILN_INVALID);
    assert_null(strchr(kiln_last_error(), '\n'));
    kiln_results_free(&results);
  }
}

#define RUN(gpu, rest) "{'bench_name': 'b', 'device': {'gpu_name': '" gpu "'}, " rest "}"
#define CASE(id, ms) "'results': [{'kernel_id': '" id "', 'times_ms': [" #ms ", " #ms ", " #ms "]}]"

static void two_runs_are_compared_case_by_case(void **state) {
  (void)state;
  static const char before[] = RUN("G", CASE("o/k@v1", 100));
  static const struct {
    const char *after, *words;
    int regressions; /* -1 for a refusal */
  } runs[] = {
      {RUN("G", CASE("o/k@v1", 103.9)), "ok ", 0},
      {RUN("G", CASE("o/k@v1", 104.2)), "SLOWER  o/k@v1: 100.0 ms to 104.2 ms, +4.2%", 1},
      {RUN("G", CASE("o/k@v2", 90)), "faster", 0},
      {RUN("G", CASE("o/other", 100)), "MISSING", 1},
      {RUN("G", "'results': [], 'failures': [{'kernel_id': 'o/k@v1', 'error': ''}]"), "FAILED", 1},
      {RUN("G",
           CASE("o/k", 1) ", 'validation': {'comparisons': [{'kernel_a': '', 'kernel_b': 'o/k', 'passed': false}]}"),
       "WRONG", 1},
      {RUN("H", CASE("o/k@v1", 100)), "different devices: G and H", -1},
      {RUN("G", CASE("o/k@v1", 100) ", 'cache': 'cold'"), "cold", -1},
  };
  kiln_results old, next;
  assert_ok(parse(before, strlen(before), &old));
  for (int i = 0; i < KILN_COUNT(runs); i++) {
    kiln_text text = {0};
    int regressions = 0;
    assert_ok(parse(runs[i].after, strlen(runs[i].after), &next));
    kiln_status status = kiln_regression_find(&old, &next, (kiln_allowance){0.03, 0.01}, &text, &regressions);
    assert_int_equal(status == KILN_OK ? regressions : -1, runs[i].regressions);
    expect_text(status == KILN_OK ? text.data : kiln_last_error(), runs[i].words);
    free(text.data);
    kiln_results_free(&next);
  }
  kiln_results_free(&old);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_verdict_needs_the_whole_interval_beyond_one_percent),
      cmocka_unit_test(nan_never_agrees),
      cmocka_unit_test(reports_keep_names_as_text),
      cmocka_unit_test(damage_is_named),
      cmocka_unit_test(two_runs_are_compared_case_by_case),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
