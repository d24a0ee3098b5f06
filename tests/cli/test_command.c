/* The command, as a user's shell runs it. */
#define _POSIX_C_SOURCE 200809L

#include "support/expect.h"

#include "base/integer.h"
#include "support/shell.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* What the latest line printed. In a line, "$KILN" is the command. */
static const char *output;
#define run(status, ...) (output = shell(status, __VA_ARGS__))
#define expect(part) expect_text(output, part)

static void every_subcommand_has_help(void **state) {
  (void)state;
  const char *const names[] = {"run", "bench", "explain", "tune", "cache", "check", "list", "info"};
  for (int i = 0; i < KILN_COUNT(names); i++) {
    char usage[32];
    snprintf(usage, sizeof usage, "Usage: kiln %s", names[i]);
    run(0, "\"$KILN\" --help");
    expect(names[i]);
    run(0, "\"$KILN\" %s --help", names[i]);
    expect(usage);
  }
  run(0, "\"$KILN\" --version");
  expect(kiln_version());
  run(1, "\"$KILN\"");
  expect("Usage: kiln COMMAND");
}

static void a_mistake_gets_one_line_that_names_it(void **state) {
  (void)state;
  static const char *const rows[][2] = {
      {"fly", "there is no command 'fly'"},
      {"info extra", "unexpected 'extra'"},
      {"list gem", "there is no operation 'gem'; the operations are: add"},
      {"bench", "name an operation"},
      {"bench gemm --fast", "there is no option --fast"},
      {"bench gemm --all=yes", "--all takes no value"},
      {"bench gemm --seed", "--seed needs a value"},
      {"bench gemm --seed -1", "--seed takes a whole number"},
      {"bench gemm --atol nan", "--atol takes a finite number"},
      {"bench gemm --precision fp4", "one of: auto ieee tf32 fp16 bf16"},
      {"bench gemm --device tpu", "--device takes cpu, gpu or a GPU's number"},
      {"bench gemm --device 99", "--device 99: "},
      {"bench gemm M=%n", "gemm: M=%n: a size is a whole number"},
      {"bench gemm a=fp16 b=bf16", "their dtypes must agree"},
      {"bench gemm M=0", "nothing to time"},
      {"bench gemm M=8 --operator sm12", "no operator of gemm matches 'sm12'"},
      {"bench gemm M=8 --operator sm90 --device cpu", "declines this call"},
      {"bench gemm M=281474976710656 N=281474976710656 a=padded out=padded", "spans more than 2^48"},
      {"bench transformer", "takes a model"},
      {"bench --file /nonexistent", "/nonexistent"},
      {"bench add --file calls", "not both"},
      {"explain gemm --target sm_1", "there is no target"},
      {"check --family nothing", "no operator matches 'nothing'"},
      {"check --atol 1", "need a call"},
  };
  for (int i = 0; i < KILN_COUNT(rows); i++) {
    run(1, "\"$KILN\" %s", rows[i][0]);
    expect(rows[i][1]);
    assert_string_equal(strchr(output, '\n'), "\n");
  }
  run(1, "\"$KILN\" list >/dev/full");
  expect("cannot write");
}

static void a_gpu_stands_in_for_an_older_one(void **state) {
  (void)state;
  run(0, "\"$KILN\" info");
  if (!strstr(output, "Simulated sm_90:")) skip();
  run(0, "KILN_FORCE_ARCH=sm_86 KILN_CACHE_DIR=/some \"$KILN\" info");
  expect("Simulated sm_90 as sm_86: sm_86");
  expect(" 99 KiB of shared memory");
  expect("Cache   /some/forced/sm_86\n");
  run(1, "KILN_FORCE_ARCH=sm_86 \"$KILN\" check gemm M=8 N=8 K=8 --family gemm_sm90");
  run(0, "KILN_FORCE_ARCH=sm_86 \"$KILN\" check add N=8");
  run(1, "KILN_FORCE_ARCH=sm_100 \"$KILN\" check add N=8");
  expect("KILN_FORCE_ARCH is sm_100, but GPU 0 is sm_90, which lacks some of its instructions");
  run(1, "KILN_FORCE_ARCH=ampere \"$KILN\" check add N=8");
  expect("KILN_FORCE_ARCH is \"ampere\"; it must be an architecture such as sm_80");
}

static void info_says_what_is_missing_and_what_to_do(void **state) {
  (void)state;
  run(0, NO_DRIVER NO_NVRTC "KILN_CACHE_DIR='/some where' \"$KILN\" info");
  expect("Driver  none: ");
  expect("install driver");
  expect("NVRTC   none: ");
  expect("KILN_NVRTC_LIBRARY");
  expect("Cache   /some where\n");
}

static void info_describes_a_gpu(void **state) {
  (void)state;
  if (kiln_gpu_count() == 0) skip();
  run(0, "\"$KILN\" info");
  expect("GPU 0");
  expect(" SMs");
}

static void list_shows_families_and_arguments(void **state) {
  (void)state;
  run(0, "\"$KILN\" list");
  expect("attention_sm90");
  run(0, "\"$KILN\" list gemm");
  expect("optional input [(B), M, N]");
  expect("may be c");
  expect("gemm_sm90 tile_m=");
}

static void explain_needs_neither_a_gpu_nor_a_compiler(void **state) {
  (void)state;
  run(0, NO_DRIVER NO_NVRTC "\"$KILN\" explain gemm dtype=fp32 --target sm_90");
  expect("operators: it needs ");
  expect("Choice: gemm_fp32 ");
  run(0, NO_DRIVER NO_NVRTC "\"$KILN\" explain gemm dtype=fp32 --target=sm_90 --precision fp16 --defines");
  expect("child   gemm_sm90");
  expect("-DTILE_M=");
  run(0, NO_DRIVER "\"$KILN\" explain gemm --target sm_75");
  expect("Choice: gemm_general\n");
}

static void a_model_may_be_explained_on_token_ids(void **state) {
  (void)state;
  run(0, "\"$KILN\" explain transformer ids=int64 V=100 P=128 last_logits=fp32 --target sm_90");
  expect("Choice: transformer_");
}

static double number(const json_t *object, const char *key) {
  assert_true(json_is_number(json_object_get(object, key)));
  return json_number_value(json_object_get(object, key));
}

static void bench_checks_and_times_every_operator(void **state) {
  (void)state;
  if (kiln_gpu_count() == 0) skip();
  run(0, "\"$KILN\" bench layernorm M=256 N=1024 weight=fp32 --all --time 1 --json");
  json_t *report = json_loads(output, 0, NULL), *results = json_object_get(report, "results");
  assert_true(number(report, "version") == 1 && json_array_size(results) > 2);
  assert_string_equal(json_string_value(json_object_get(report, "reference")), "layernorm_cpu");
  for (size_t i = 0; i < json_array_size(results); i++) {
    const json_t *result = json_array_get(results, i);
    assert_true(json_is_null(json_object_get(result, "fault")));
    assert_true(number(result, "relative_error") > 1e-3 && number(result, "relative_error") < 2e-3);
    double bytes = number(result, "gb_per_s") * number(result, "microseconds") * 1e3;
    assert_true(fabs(bytes - (256 * 1024 * 4 + 4096)) < 100);
  }
  json_decref(report);
}

static void bench_fails_a_result_beyond_the_users_tolerance(void **state) {
  (void)state;
  if (kiln_gpu_count() == 0) skip();
  run(1, "\"$KILN\" bench gemm M=8 N=64 K=64 --time 1 --atol 1e-9");
  expect("FAILED: out[");
}

static void bench_reads_a_file_as_an_editor_saves_it(void **state) {
  (void)state;
  static const char text[] = "\xEF\xBB\xBF"
                             "add N=100 determinism=free\r\n\r\n# a comment\r\ngemm Q=1\r\n\tconvert\tN=7 # another";
  char path[] = "/tmp/kiln-calls-XXXXXX";
  int file = mkstemp(path);
  assert_int_equal(write(file, text, sizeof text - 1), sizeof text - 1);
  close(file);
  run(1, "\"$KILN\" bench --file %s --device cpu --time 1 --precision ieee", path);
  expect("add N=100 a=");
  expect("precision=ieee determinism=free\n");
  expect(":4: gemm: Q=1: no such name");
  expect("convert N=7 x=");
  expect("kiln: 1 failed");
  run(1, "printf '# a comment\\n' >%s; \"$KILN\" bench --file %s", path, path);
  unlink(path);
  expect("lists no call");
}

static void check_without_a_gpu_skips_what_needs_one(void **state) {
  (void)state;
  run(0, NO_DRIVER "\"$KILN\" check --family add");
  expect("skipped  add_vector: it needs a GPU");
  expect(" passed, 0 failed, 2 skipped\n");
  run(0, NO_DRIVER "\"$KILN\" check --large");
  expect("\n0 passed, 0 failed");
}

static void a_failed_check_prints_a_command_that_fails_alike(void **state) {
  (void)state;
  run(1, "\"$KILN\" check gemm M=3 N=8 K=8 a=padded --atol 1e-9 --seed 7 --device cpu");
  expect("0 passed, 1 failed, 0 skipped");
  char *first = strdup(output), *command = strstr(first, "kiln check");
  run(1, "\"$KILN\" %.*s", (int)strcspn(command + 5, "\n"), command + 5);
  assert_string_equal(output, first);
  free(first);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_subcommand_has_help),
      cmocka_unit_test(a_mistake_gets_one_line_that_names_it),
      cmocka_unit_test(a_gpu_stands_in_for_an_older_one),
      cmocka_unit_test(info_says_what_is_missing_and_what_to_do),
      cmocka_unit_test(info_describes_a_gpu),
      cmocka_unit_test(list_shows_families_and_arguments),
      cmocka_unit_test(explain_needs_neither_a_gpu_nor_a_compiler),
      cmocka_unit_test(a_model_may_be_explained_on_token_ids),
      cmocka_unit_test(bench_checks_and_times_every_operator),
      cmocka_unit_test(bench_fails_a_result_beyond_the_users_tolerance),
      cmocka_unit_test(bench_reads_a_file_as_an_editor_saves_it),
      cmocka_unit_test(check_without_a_gpu_skips_what_needs_one),
      cmocka_unit_test(a_failed_check_prints_a_command_that_fails_alike),
  };
  setenv("KILN", KILN_COMMAND, 0);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
