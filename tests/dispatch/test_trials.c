/* Untried families: the check that Kiln starts for one, and what runs until it has passed. */
#define _XOPEN_SOURCE 700

#include "dispatch/store.h"

#include "base/file.h"
#include "device/driver.h"
#include "ops/add/add.h"

#include <stdlib.h>
#include <string.h>

static kiln_family untried;

/* Starts afresh, as a new process would whose add_vector is untried. `script` stands in for the command, or is NULL. */
static void start_with(const char *script, const char *timeout) {
  static const kiln_operation *const operations[] = {&kiln_add_operation};
  static const kiln_family *const families[] = {&kiln_add_cpu, &kiln_add_general, &untried};
  static const kiln_catalog catalog = {operations, KILN_COUNT(operations), families, KILN_COUNT(families)};
  shell(0, "rm -f command");
  if (!script) shell(0, "ln -s \"$KILN\" command");
  if (script) shell(0, "printf '#!/bin/sh\\necho \"$*\" >> starts\\n%s\\n' > command && chmod +x command", script);
  setenv("KILN_COMMAND", "./command", 1);
  setenv("KILN_CHECK_TIMEOUT", timeout, 1);
  kiln_context_destroy(context);
  assert_ok(kiln_context_open(&catalog, NULL, &context));
}

static const char *family_for(int size) {
  kiln_sample *sample = sample_of("add N=%d", size);
  return run_in(sample, KILN_TUNE_STATIC).family->name;
}

static int lines_in(const char *text) {
  int count = 0;
  for (; *text; text++) count += *text == '\n';
  return count;
}

static int starts(void) { return kiln_file_exists("starts") ? lines_in(shell(0, "cat starts")) : 0; }

static void the_real_command_passes_a_sound_family(void **state) {
  (void)state;
  start_with(NULL, "200");
  assert_string_equal(family_for(100), "add_vector");
  assert_string_equal(warnings(), "");
  expect_text(shell(0, "cat cache/checks/*.add_vector.0.*.json"), "\"outcome\": \"passed\"");
}

static void a_check_runs_once_for_a_model_and_a_revision(void **state) {
  (void)state;
  for (int process = 0; process < 2; process++) {
    start_with("exit 0", "200");
    assert_string_equal(family_for(100), "add_vector");
    assert_string_equal(family_for(5000), "add_vector");
  }
  assert_string_equal(shell(0, "cat starts"), "check --family add_vector --device 0\n");

  static const char *const changes[] = {"s/\"gpu\": \"/&Another /", "s/\"version\": 1/\"version\": 2/", "3,$d"};
  for (int i = 0; i < KILN_COUNT(changes); i++) {
    shell(0, "sed -i '%s' cache/checks/*.json", changes[i]);
    start_with("exit 0", "200");
    assert_string_equal(family_for(100), "add_vector");
    assert_int_equal(starts(), 2 + i);
  }
  untried.revision++;
  start_with("exit 0", "200");
  family_for(100);
  untried.revision--;
  assert_int_equal(starts(), 2 + KILN_COUNT(changes));
}

static void expect_the_next_family(const char *script, const char *timeout, const char *reason) {
  for (int process = 1; process <= 2; process++) {
    start_with(script, timeout);
    assert_string_equal(family_for(100), "add_general");
    assert_string_equal(run_in(sample_of("add N=5000"), KILN_TUNE_TUNED).family->name, "add_general");
    assert_int_equal(lines_in(warnings()), process);
  }
  expect_text(warnings(), "add_vector is not used until it has passed a check");
  expect_text(warnings(), reason);
}

static void a_check_that_hangs_is_stopped(void **state) {
  (void)state;
  expect_the_next_family("exec sleep 100", "0.2", "it has failed one: ./command was stopped after 0.2 seconds");
}

static void a_check_that_crashes_is_not_repeated(void **state) {
  (void)state;
  expect_the_next_family("ulimit -c 0; kill -SEGV $$", "200", "it has failed one: ./command was ended by signal 11");
  assert_int_equal(starts(), 1);
}

/* To the second process, the first might still be at it. */
static void a_check_with_no_verdict_is_left_for_later(void **state) {
  (void)state;
  expect_the_next_family("exit 1", "200", "none has finished: ./command exited with status 1");
  assert_int_equal(starts(), 1);
  shell(0, "sed -i 's/\"time\": .*/\"time\": 1000/' cache/checks/*.json");
  start_with("exit 0", "200");
  assert_string_equal(family_for(100), "add_vector");
}

static void a_verdict_from_elsewhere_is_picked_up(void **state) {
  (void)state;
  kiln_trials other;
  start_with("exit 0", "0");
  assert_string_equal(family_for(100), "add_general");
  assert_ok(kiln_trials_open(&other, context->cache_dir));
  assert_ok(kiln_trials_store(&other, &untried, target(), NULL));
  kiln_trials_close(&other);
  assert_string_equal(run_in(sample_of("add N=100"), KILN_TUNE_RUNNING).family->name, "add_vector");
  assert_int_equal(starts(), 0);
}

static void no_check_starts_in_a_capture(void **state) {
  (void)state;
  start_with("exit 0", "200");
  kiln_sample *sample = sample_of("add N=100");
  kiln_visit visit;
  cu_graph graph = NULL;
  void **stream = &sample->call.options.stream;
  assert_ok(kiln_device_enter(device, &visit));
  assert_ok(kiln_synchronize(device, NULL));
  assert_ok(KILN_CUDA(cuStreamCreate, stream, CU_STREAM_NON_BLOCKING));
  assert_ok(KILN_CUDA(cuStreamBeginCapture, *stream, 0));
  assert_ok(kiln_run(context, &sample->call.args.header, &sample->call.options));
  assert_ok(KILN_CUDA(cuStreamEndCapture, *stream, &graph));
  assert_string_equal(kiln_last_artifact()->op.family->name, "add_general");
  assert_int_equal(starts(), 0);
  assert_int_equal(lines_in(warnings()), 1);

  assert_string_equal(run_in(sample, KILN_TUNE_RUNNING).family->name, "add_vector");
  kiln_driver.cuGraphDestroy(graph), kiln_driver.cuStreamDestroy(*stream);
  kiln_device_leave(visit);
}

static void a_batch_invariant_call_waits_for_the_verdict_too(void **state) {
  (void)state;
  start_with("exit 0", "0");
  kiln_sample *sample = sample_of("add N=100");
  sample->call.options.determinism = KILN_BATCH_INVARIANT;
  assert_string_equal(run_in(sample, KILN_TUNE_STATIC).family->name, "add_general");
}

/* The simulator poses as an RTX 5090. */
static void the_command_stores_its_verdict_on_a_built_in_family(void **state) {
  (void)state;
  if (!is_simulated()) skip();
  static const char pose[] = "export KILN_SIMULATOR_GPU=sm_120,1 KILN_TUNE_MODE=static KILN_CHECK_TIMEOUT=0;";
  static const char explain[] = "\"$KILN\" explain gemm_ragged_k a=transposed b=dense | grep ^Choice";
  expect_text(shell(0, "\"$KILN\" list gemm_ragged_k | grep sm120"), "untried on hardware");
  expect_text(shell(0, "%s %s", pose, explain), "Choice: gemm_ragged_k_sm80");
  shell(0, "%s \"$KILN\" check --family gemm_ragged_k_sm120 --rounds 1 && test ! -e cache/checks", pose);
  shell(0, "%s \"$KILN\" check --family gemm_ragged_k_sm120", pose);
  expect_text(shell(0, "%s %s", pose, explain), "Choice: gemm_ragged_k_sm120");
}

static void a_report_has_the_gpu_and_each_family(void **state) {
  (void)state;
  json_t *report = NULL;
  int version = 0, arch = 0, cases = 0, passed = 0;
  expect_text(shell(0, "\"$KILN\" check add N=100 --report"), "kiln-report.json");
  assert_ok(kiln_json_read("kiln-report.json", 1 << 20, &report));
  assert_int_equal(json_unpack(report, "{si s{si} s{s{si si}}}", "version", &version, "device", "arch", &arch,
                               "families", "add_vector", "cases", &cases, "passed", &passed),
                   0);
  assert_true(version == 1 && arch == target()->arch && cases == 1 && passed == 1);
  json_decref(report);
  expect_text(shell(1, "\"$KILN\" check add N=100 -o nowhere/report.json"), "nowhere/report.json");
  expect_text(shell(1, "KILN_CHECK_TIMEOUT=soon \"$KILN\" check add N=100"), "KILN_CHECK_TIMEOUT is \"soon\"");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      WITH_A_STORE(the_real_command_passes_a_sound_family),
      WITH_A_STORE(a_check_runs_once_for_a_model_and_a_revision),
      WITH_A_STORE(a_check_that_hangs_is_stopped),
      WITH_A_STORE(a_check_that_crashes_is_not_repeated),
      WITH_A_STORE(a_check_with_no_verdict_is_left_for_later),
      WITH_A_STORE(a_verdict_from_elsewhere_is_picked_up),
      WITH_A_STORE(no_check_starts_in_a_capture),
      WITH_A_STORE(a_batch_invariant_call_waits_for_the_verdict_too),
      WITH_A_STORE(the_command_stores_its_verdict_on_a_built_in_family),
      WITH_A_STORE(a_report_has_the_gpu_and_each_family),
  };
  untried = kiln_add_vector;
  untried.untried = true;
  unsetenv("KILN_TRUST_UNTRIED");
  return run_with_stores(tests, KILN_COUNT(tests));
}
