/* The store of winners, manifests, and the commands that work on them. */
#define _XOPEN_SOURCE 700

#include "dispatch/store.h"

#include "base/file.h"
#include "device/driver.h"
#include "registry/registry.h"

#include <glob.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static void write_text(const char *path, const char *text) {
  assert_ok(kiln_file_write(path, &(kiln_bytes){text, strlen(text)}, 1));
}

static void write_manifest(const char *calls) {
  char text[1024];
  snprintf(text, sizeof text, "\xEF\xBB\xBF{\"version\": 1,\r\n \"calls\": [%s]}\r\n", calls);
  write_text("calls.json", text);
}

static const char *only_winner(void) {
  static char path[512];
  glob_t found;
  assert_int_equal(glob("cache/winners/*/*/*", 0, NULL, &found), 0);
  assert_int_equal(found.gl_pathc, 1);
  snprintf(path, sizeof path, "%s", found.gl_pathv[0]);
  globfree(&found);
  return path;
}

/* Tunes the sample, and gives the file's record, changed to name an operator that the cost model would not choose. */
static json_t *unusual_winner(kiln_sample *sample, kiln_operator *op) {
  json_t *record = NULL;
  *op = kiln_family_operator(run_in(sample, KILN_TUNE_TUNED).family, 3);
  assert_ok(kiln_json_read(only_winner(), 1 << 20, &record));
  json_object_set_new(record, "operator", kiln_operator_identity(*op));
  assert_ok(kiln_json_write(only_winner(), record));
  restart(NULL);
  return record;
}

static void wait_a_second(void) { nanosleep(&(struct timespec){.tv_sec = 1}, NULL); }

/* ---- The store ---- */

static void a_published_winner_is_picked_up_within_a_second_unless_frozen(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("add N=100");
  kiln_operator winner;
  json_decref(unusual_winner(sample, &winner));
  for (int frozen = 0; frozen < 2; frozen++) {
    shell(0, "mv cache/winners aside");
    restart(NULL);
    assert_false(kiln_operator_equal(run_in(sample, KILN_TUNE_STATIC), winner));
    if (frozen) kiln_freeze(context);
    shell(0, "mv aside cache/winners");
    wait_a_second();
    assert_int_equal(kiln_operator_equal(run_in(sample, KILN_TUNE_STATIC), winner), !frozen);
  }
}

static void a_measured_choice_is_kept(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("add N=100");
  kiln_operator winner;
  json_decref(unusual_winner(sample, &winner));
  run_in(sample, KILN_TUNE_STATIC);
  shell(0, "KILN_FORCE_CACHE_UPDATE=1 \"$KILN\" explain add N=100");
  wait_a_second();
  assert_true(kiln_operator_equal(run_in(sample, KILN_TUNE_TUNED), winner));
}

static void the_nearest_bucket_is_borrowed_before_another_models_winner(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("add N=100");
  kiln_operator foreign;
  json_t *record = unusual_winner(sample, &foreign);
  char *path = kiln_format("%s", only_winner());
  const char *own_gpu = target()->name;
  json_object_set_new(record, "gpu", json_string("Another model"));
  assert_ok(kiln_json_write(path, record));
  assert_true(kiln_operator_equal(run_in(sample, KILN_TUNE_STATIC), foreign));

  json_object_set_new(record, "gpu", json_string(own_gpu));
  const int buckets[] = {4096, 256, 8};
  for (int i = 0; i < KILN_COUNT(buckets); i++) {
    char *copy = kiln_format("%s.%d.json", path, i);
    json_object_set_new(record, "bucket", json_pack("{si}", "N", buckets[i]));
    json_object_set_new(record, "operator", kiln_operator_identity(kiln_family_operator(foreign.family, i)));
    assert_ok(kiln_json_write(copy, record));
    free(copy);
  }
  restart(NULL);
  assert_true(kiln_operator_equal(run_in(sample, KILN_TUNE_STATIC), kiln_family_operator(foreign.family, 1)));
  json_decref(record), free(path);
}

static kiln_operator run_in_a_capture(kiln_sample *sample) {
  kiln_options options = sample->call.options;
  kiln_visit visit;
  cu_graph graph = NULL;
  assert_ok(kiln_device_enter(device, &visit));
  assert_ok(KILN_CUDA(cuStreamCreate, &options.stream, CU_STREAM_NON_BLOCKING));
  assert_ok(KILN_CUDA(cuStreamBeginCapture, options.stream, 0));
  assert_ok(kiln_run(context, &sample->call.args.header, &options));
  assert_ok(KILN_CUDA(cuStreamEndCapture, options.stream, &graph));
  kiln_driver.cuGraphDestroy(graph), kiln_driver.cuStreamDestroy(options.stream);
  kiln_device_leave(visit);
  return kiln_last_artifact()->op;
}

static void another_models_winner_serves_only_until_a_call_can_measure(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("add N=100");
  kiln_operator foreign;
  json_t *record = unusual_winner(sample, &foreign);
  char *path = kiln_format("%s.other.json", only_winner());
  json_object_set_new(record, "sms", json_integer(target()->sm_count + 1));
  for (kiln_tune_mode mode = KILN_TUNE_TUNED; mode <= KILN_TUNE_RUNNING; mode++) {
    shell(0, "rm cache/winners/*/*/*");
    assert_ok(kiln_json_write(path, record));
    restart(NULL);
    sample->call.options.tune_mode = mode;
    assert_true(kiln_operator_equal(run_in_a_capture(sample), foreign));
    assert_int_equal(context->sweeps, 0);
    run_in(sample, mode);
    assert_int_equal(context->sweeps, 1);
    assert_int_equal(stored_winners(), 2);
  }
  json_decref(record), free(path);
}

#define FEWER_SMS "KILN_SIMULATOR_GPU=sm_86,3 "
#define MORE_SMS "KILN_SIMULATOR_GPU=sm_86,5 "

/* The simulator poses as each model in turn. The call's words end in a size, which is 16. */
static void expect_borrowing(const char *operation, const char *words) {
  if (!is_simulated()) skip();
  char *explain = kiln_format("\"$KILN\" explain %s %s16", operation, words);
  const char *tuned = strstr(shell(0, FEWER_SMS "%s", explain), "\nChoice: ");
  assert_non_null(tuned);
  char *choice = kiln_format("%.*s", (int)strcspn(tuned + 1, "\n") + 2, tuned);
  static const char *const unable_to_measure[] = {"KILN_TUNE_MODE=static", NO_NVRTC, NO_NVRTC "KILN_TUNE_MODE=running"};
  for (int i = 0; i < KILN_COUNT(unable_to_measure); i++) {
    const char *borrowed = shell(0, MORE_SMS "%s %s", unable_to_measure[i], explain);
    expect_text(borrowed, choice);
    expect_text(borrowed, "Simulated sm_86, with 3 SMs");
    expect_text(borrowed, "borrowed from another GPU model of this architecture");
  }
  assert_null(strstr(shell(0, "KILN_SIMULATOR_GPU=sm_89,3 %s --tune-mode static", explain), "borrowed"));

  /* What is compiled for the one model is all that the other needs. */
  shell(0, "mkdir built && cp -r cache/winners built && echo '{\"version\": 1, \"calls\": [\"%s %s16\"]}' > calls.json",
        operation, words);
  shell(0, NO_DRIVER "KILN_CACHE_DIR=built \"$KILN\" tune prefill --manifest calls.json --target sm_86");
  assert_string_equal(
      shell(0, MORE_SMS NO_NVRTC "KILN_CACHE_DIR=built KILN_REQUIRE_TUNE_CACHE=1 \"$SELF\" serve %s '%s' 16 16",
            operation, words),
      "");
  free(explain), free(choice);
}

static void another_model_borrows_a_gemm_and_says_so(void **state) {
  (void)state;
  expect_borrowing("gemm", "N=16 K=64 M=");
}

static void another_model_borrows_a_layers_children_and_says_so(void **state) {
  (void)state;
  expect_borrowing("linear", "H=16 K=64 M=");
}

static void another_model_borrows_a_transformers_plan_and_says_so(void **state) {
  (void)state;
  expect_borrowing("transformer", "D=32 H=2 F=32 layers=1 x=fp16 B=1 S=");
}

static void winners_that_are_not_understood_are_kept_and_not_used(void **state) {
  (void)state;
  static const char *const edits[] = {"s/\"family\": \"add_vector/&_later/",
                                      "s/\"revision\": [0-9]*/\"revision\": 999/", "s/\"knobs\": {/&\"later\": 1,/"};
  kiln_sample *sample = sample_of("add N=100");
  for (int i = 0; i < KILN_COUNT(edits); i++) {
    shell(0, "rm -rf cache/winners");
    restart(NULL);
    run_in(sample, KILN_TUNE_TUNED);
    shell(0, "f=%s; sed '%s' $f > later; ! cmp -s later $f && cp later $(dirname $f)/later.json && rm $f",
          only_winner(), edits[i]);
    restart(NULL);
    run_in(sample, KILN_TUNE_TUNED);
    assert_int_equal(context->sweeps, 1);
    shell(0, "cmp later cache/winners/*/*/later.json");
  }
  assert_string_equal(warnings(), "");
}

static void a_damaged_winner_is_named_and_never_overwritten(void **state) {
  (void)state;
  static const char *const damage[] = {"head -c 0", "head -c 300", "tr : \\;", "sed 's/\"version\": 1/\"version\": 2/'",
                                       "sed 's/\"bucket\"/\"bucked\"/'"};
  kiln_sample *sample = sample_of("add N=100");
  kiln_operator op = run_in(sample, KILN_TUNE_TUNED);
  char *path = kiln_format("%s", only_winner());
  shell(0, "cp %s whole", path);
  for (int i = 0; i < KILN_COUNT(damage); i++) {
    shell(0, "rm -f $(dirname %s)/*; %s < whole > damaged; cp damaged %s", path, damage[i], path);
    restart(NULL);
    size_t before = strlen(warnings());
    run_in(sample, KILN_TUNE_STATIC);
    expect_text(warnings() + before, path);

    /* The same operator wins again, and so would take the damaged file's name. */
    kiln_problem problem;
    kiln_winner winner;
    json_t *details = json_object();
    kiln_problem_of(&sample->call, &problem);
    kiln_contest contest = {&problem, target(), &(kiln_candidate){.op = op}, 1};
    assert_ok(kiln_winners_add(&context->winners, &contest, op, details, &winner));
    json_decref(details);
    assert_int_equal(stored_winners(), 1);
    expect_text(shell(0, "\"$KILN\" cache clear winners"), path);
    shell(0, "cmp damaged %s", path);
  }
  free(path);
}

static void sixteen_processes_tune_into_one_empty_store(void **state) {
  (void)state;
  target();
  shell(0, "for i in $(seq 16); do KILN_RECORD_MANIFEST=calls.json \"$SELF\" serve add N= $((100 + i %% 2 * 100)) "
           "$((100 + i %% 2 * 100)) || echo > failed & done; wait; test ! -e failed");
  assert_null(strstr(shell(0, "\"$KILN\" cache; find cache/winners -type f ! -name '*.json' | sed 's/^/warning /'"),
                     "warning"));
  expect_text(shell(0, "\"$KILN\" tune production --manifest calls.json | grep -c 'stored earlier'"), "2\n");
}

static void a_store_that_cannot_be_written_warns_once_and_keeps_winners_in_memory(void **state) {
  (void)state;
  write_text("cache/winners", "in the way");
  run_in(sample_of("add N=100"), KILN_TUNE_TUNED);
  run_in(sample_of("add N=200"), KILN_TUNE_TUNED);
  run_in(sample_of("add N=500"), KILN_TUNE_RUNNING);
  assert_int_equal(context->sweeps, 2);
  expect_text(warnings(), "in memory only");
  assert_string_equal(strchr(warnings(), '\n'), "\n");
  write_manifest("\"add N=100\"");
  expect_text(shell(1, "\"$KILN\" tune production --manifest calls.json"), "cache/winners");
}

static void clearing_spares_winners_unless_they_are_named(void **state) {
  (void)state;
  target();
  shell(0, "rm cache/kernels; \"$KILN\" explain add N=100; echo > cache/kernels/notes.txt");
  expect_text(shell(0, "\"$KILN\" cache"), "N=128: add_vector threads=");
  shell(0, "\"$KILN\" cache clear && test \"$(ls cache/kernels)\" = notes.txt && \"$KILN\" cache clear winners gemm");
  shell(1, "\"$KILN\" cache clear everything");
  assert_int_equal(stored_winners(), 1);
  shell(0, "\"$KILN\" cache clear winners add");
  assert_int_equal(stored_winners(), 0);
}

/* ---- Manifests ---- */

static void a_damaged_manifest_is_named(void **state) {
  (void)state;
  static const char *const files[][2] = {{"", "not valid JSON"},
                                         {"{\"version\": 1, \"calls\": [\"add", "not valid JSON"},
                                         {"{\"version\": 2, \"calls\": []}", "\"version\" is 2"},
                                         {"{\"version\": 1}", "\"calls\" is missing"},
                                         {"{\"version\": 1, \"calls\": [7]}", "call 1 is 7"}};
  static const char *const calls[][2] = {
      {"\"add\", \"mul N=3\"", "call 2: there is no operation 'mul'"},
      {"\"gemm N=8..16\"", "only a count of tokens"},
      {"\"gemm M=9..8\"", "LOW..HIGH"},
      {"\"gemm M=1..\"", "LOW..HIGH"},
      {"\"gemm atol=-1\"", "not negative"},
      {"\"gemm M=0\"", "an empty call"},
      {"\"attention B=1..999999 S=1..999999 T=1..999999 H=1 D=8\"", "50000 buckets"}};
  for (int i = 0; i < KILN_COUNT(files) + KILN_COUNT(calls); i++) {
    const char *const *row = i < KILN_COUNT(files) ? files[i] : calls[i - KILN_COUNT(files)];
    i < KILN_COUNT(files) ? write_text("calls.json", row[0]) : write_manifest(row[0]);
    const char *message = shell(1, "\"$KILN\" tune prefill --target sm_90 --manifest calls.json");
    expect_text(message, "kiln: calls.json: ");
    expect_text(message, row[1]);
  }
  write_text("calls.json", "{");
  assert_fails(kiln_save_manifest(context, "calls.json"), KILN_INVALID, "calls.json");
  expect_text(shell(0, "cat calls.json"), "{");
}

static void a_recorded_run_can_be_tuned_ahead(void **state) {
  (void)state;
  kiln_sample *samples[] = {sample_of("add N=100 out=a"), sample_of("layernorm M=2x4 N=64 x=padded weight=fp32")};
  samples[1]->call.options.num_sms = 2;
  for (int i = 0; i < KILN_COUNT(samples); i++) run_in(samples[i], KILN_TUNE_STATIC);
  assert_ok(kiln_save_manifest(context, "calls.json"));
  expect_text(shell(0, "cat calls.json"), "layernorm M=8 N=64 x=bfloat16,padded weight=float32 out=bfloat16 num_sms=2");
  shell(0, "\"$KILN\" tune production --manifest calls.json");
  restart("KILN_REQUIRE_TUNE_CACHE");
  for (int i = 0; i < KILN_COUNT(samples); i++) run_in(samples[i], KILN_TUNE_TUNED);
  assert_int_equal(context->sweeps, 0);
}

static void what_is_stored_is_the_same_where_decimals_have_a_comma(void **state) {
  (void)state;
  if (*shell(0, "localedef -i de_DE -f ISO-8859-1 ./comma >/dev/null 2>&1 || echo none")) skip();
  setenv("LOCPATH", ".", 1);
  assert_non_null(setlocale(LC_NUMERIC, "comma"));
  kiln_sample *sample = sample_of("add N=100");
  sample->call.options.atol = 0.25;
  run_in(sample, KILN_TUNE_TUNED);
  assert_ok(kiln_save_manifest(context, "calls.json"));
  kiln_recipe recipe;
  kiln_status parsed = kiln_recipe_parse_line(&recipe, kiln_operation_named("layernorm"), "eps=0.5");
  setlocale(LC_NUMERIC, "C");
  unsetenv("LOCPATH");
  assert_int_equal(parsed, KILN_OK);
  expect_text(shell(0, "\"$KILN\" tune production --manifest calls.json"), "atol=0.25: add_");
  assert_int_equal(stored_winners(), 1);
}

static void shards_share_out_a_study_which_resumes(void **state) {
  (void)state;
  target();
  write_manifest("\"add N=60..128\"");
  shell(0, "\"$KILN\" tune study --manifest calls.json --shard 0/2");
  shell(0, "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_LOCALID=1 \"$KILN\" tune study --manifest calls.json");
  assert_string_equal(shell(0, "cat study.jsonl.*-of-2 | grep -o 'add N=[0-9]*' | xargs"),
                      "add N=64 add N=128 add N=96\n");
  assert_string_equal(shell(0, "head -n 1 study.jsonl.1-of-2 | grep -o '\"microseconds' | wc -l"), "7\n");
  assert_int_equal(stored_winners(), 0);

  const char *resumed =
      shell(0, "truncate -s -50 study.jsonl.0-of-2; \"$KILN\" tune study --manifest calls.json --shard 0/2");
  expect_text(resumed, "N=64 a=bfloat16 b=bfloat16 out=bfloat16: studied earlier\n");
  expect_text(resumed, "N=128 a=bfloat16 b=bfloat16 out=bfloat16: studied\n");
  expect_text(shell(0, "truncate -s -1 study.jsonl.0-of-2; \"$KILN\" tune study --manifest calls.json --shard 0/2"),
              "N=128 a=bfloat16 b=bfloat16 out=bfloat16: studied earlier\n");
  assert_string_equal(shell(0, "grep -c '^{\"version\":1,.*]}$' study.jsonl.0-of-2"), "2\n");
  expect_text(shell(1, "\"$KILN\" tune study --manifest calls.json --shard 2/2"), "no shard 2 of 2");
  expect_text(shell(1, "printf notes > notes; \"$KILN\" tune study --manifest calls.json -o notes"), "notes:1");
}

static void a_read_only_copy_serves_the_whole_range_without_nvrtc(void **state) {
  (void)state;
  static const char product[] = "gemm N=16 K=64 dtype=fp32 precision=fp16";
  target();
  write_manifest("\"add N=1..40\", \"gemm M=13..16 N=16 K=64 dtype=fp32 precision=fp16\"");
  shell(0, "\"$KILN\" tune production --manifest calls.json && mkdir built && cp -r cache/winners built");
  shell(0, NO_DRIVER "KILN_CACHE_DIR=built \"$KILN\" tune prefill --manifest calls.json --target sm_%d",
        target()->arch);
  shell(0, "cp -r built deployed && chmod -R a-w deployed");
  static const char serve[] =
      NO_NVRTC "KILN_CACHE_DIR=deployed KILN_TUNE_MODE=static KILN_REQUIRE_TUNE_CACHE=1 \"$SELF\" serve";
  assert_string_equal(shell(0, "%s add N= 1 40", serve), "");
  assert_string_equal(shell(0, "%s gemm '%s M=' 13 16", serve, product + strlen("gemm ")), "");
  expect_text(shell(1, "%s add 'dtype=fp16 N=' 1 1", serve), "KILN_REQUIRE_TUNE_CACHE");
  shell(0, "diff -r built deployed");
}

/* ---- Another process: serve OP WORDS LOW HIGH, where each size from LOW to HIGH completes the words ---- */

static kiln_status serve_one(const kiln_operation *operation, const char *words) {
  kiln_problem problem;
  kiln_sample *sample = NULL;
  kiln_reference *reference = NULL;
  kiln_verdict verdict = {0};
  KILN_TRY(kiln_problem_parse_line(&problem, operation, words));
  kiln_problem on_cpu = problem;
  KILN_TRY(kiln_problem_furnish(&problem, 0, false));
  KILN_TRY(kiln_problem_furnish(&on_cpu, KILN_CPU, false));
  KILN_TRY(kiln_sample_create(&problem.recipe, (kiln_sample_settings){.options = &problem.options}, &sample));
  kiln_status status = kiln_run(context, &sample->call.args.header, &problem.options);
  if (status == KILN_OK) status = kiln_reference_create(context, &on_cpu.recipe, KILN_CPU, 0, INT64_MAX, &reference);
  if (status == KILN_OK) status = kiln_reference_judge(reference, &sample->call, KILN_TIER_TUNED, &verdict);
  kiln_reference_destroy(reference);
  kiln_sample_destroy(sample);
  kiln_problem_release(&problem), kiln_problem_release(&on_cpu);
  return verdict.fault[0] ? KILN_FAIL(KILN_INVALID, "%s", verdict.fault) : status;
}

static int serve(char **argv) {
  kiln_status status = kiln_context_create(NULL, &context);
  for (long size = strtol(argv[2], NULL, 10); status == KILN_OK && size <= strtol(argv[3], NULL, 10); size++) {
    char words[256];
    snprintf(words, sizeof words, "%s%ld", argv[1], size);
    status = serve_one(kiln_operation_named(argv[0]), words);
  }
  if (status != KILN_OK) puts(kiln_last_error());
  kiln_context_destroy(context);
  return status != KILN_OK;
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      WITH_A_STORE(a_published_winner_is_picked_up_within_a_second_unless_frozen),
      WITH_A_STORE(a_measured_choice_is_kept),
      WITH_A_STORE(the_nearest_bucket_is_borrowed_before_another_models_winner),
      WITH_A_STORE(another_models_winner_serves_only_until_a_call_can_measure),
      WITH_A_STORE(another_model_borrows_a_gemm_and_says_so),
      WITH_A_STORE(another_model_borrows_a_layers_children_and_says_so),
      WITH_A_STORE(another_model_borrows_a_transformers_plan_and_says_so),
      WITH_A_STORE(winners_that_are_not_understood_are_kept_and_not_used),
      WITH_A_STORE(a_damaged_winner_is_named_and_never_overwritten),
      WITH_A_STORE(sixteen_processes_tune_into_one_empty_store),
      WITH_A_STORE(a_store_that_cannot_be_written_warns_once_and_keeps_winners_in_memory),
      WITH_A_STORE(clearing_spares_winners_unless_they_are_named),
      WITH_A_STORE(a_damaged_manifest_is_named),
      WITH_A_STORE(a_recorded_run_can_be_tuned_ahead),
      WITH_A_STORE(what_is_stored_is_the_same_where_decimals_have_a_comma),
      WITH_A_STORE(shards_share_out_a_study_which_resumes),
      WITH_A_STORE(a_read_only_copy_serves_the_whole_range_without_nvrtc),
  };
  if (argc == 2) cmocka_set_test_filter(argv[1]);
  return argc == 6 ? serve(argv + 2) : run_with_stores(tests, KILN_COUNT(tests));
}
