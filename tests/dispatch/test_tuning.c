/* The tune modes, the accuracy budget, the SM budget and batch invariance. */
#define _XOPEN_SOURCE 700

#include "dispatch/store.h"

#include "base/random.h"
#include "device/driver.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static kiln_choice choice_for(const kiln_sample *sample) {
  kiln_call call;
  kiln_choice choice;
  assert_ok(kiln_context_bind(context, &sample->call.args.header, &sample->call.options, NULL, &call));
  assert_ok(kiln_choose(&(kiln_chooser){context, .mode = KILN_TUNE_STATIC}, &call, &choice));
  return choice;
}

/* ---- Modes ---- */

static void tuned_is_the_default_and_measures_each_bucket_once(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("add N=100");
  kiln_operator winner = run_in(sample, KILN_TUNE_DEFAULT);
  expect_correct(sample, "add N=100");
  assert_true(kiln_operator_equal(run_in(sample_of("add N=120"), KILN_TUNE_DEFAULT), winner));
  assert_int_equal(context->sweeps, 1);
  run_in(sample_of("add N=200"), KILN_TUNE_DEFAULT);
  assert_int_equal(context->sweeps, 2);

  restart(NULL);
  assert_true(kiln_operator_equal(run_in(sample, KILN_TUNE_TUNED), winner));
  assert_int_equal(context->sweeps, 0);
  assert_int_equal(stored_winners(), 2);
}

static void the_winner_is_the_fastest_candidate(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("add N=100");
  kiln_operator_name winner = kiln_operator_name_of(run_in(sample, KILN_TUNE_TUNED));
  const json_t *candidates = json_object_get(choice_for(sample).record, "candidates");
  double least = INFINITY, winners = 0;
  assert_true(json_array_size(candidates) > 1);
  for (size_t i = 0; i < json_array_size(candidates); i++) {
    const json_t *candidate = json_array_get(candidates, i);
    double time = json_number_value(json_object_get(candidate, "microseconds"));
    bool won = strcmp(json_string_value(json_object_get(candidate, "operator")), winner.text) == 0;
    assert_int_equal(won, !json_object_get(candidate, "lost"));
    least = fmin(least, time), winners = won ? time : winners;
  }
  assert_true(least > 0 && winners == least);
}

static void running_measures_once_for_a_contract(void **state) {
  (void)state;
  kiln_sample *other = sample_of("add N=500");
  kiln_operator winner = run_in(sample_of("add N=100"), KILN_TUNE_RUNNING);
  assert_true(kiln_operator_equal(run_in(other, KILN_TUNE_RUNNING), winner));
  assert_int_equal(choice_for(other).basis, KILN_CHOSEN_BORROWED);
  assert_int_equal(stored_winners(), 1);
  run_in(other, KILN_TUNE_TUNED);
  assert_int_equal(choice_for(other).basis, KILN_CHOSEN_MEASURED);
  run_in(sample_of("add N=100 dtype=fp16"), KILN_TUNE_RUNNING);
  assert_int_equal(context->sweeps, 3);
}

static void static_never_measures_and_leaves_the_others_free_to(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("add N=100");
  restart("KILN_FORCE_CACHE_UPDATE");
  run_in(sample, KILN_TUNE_STATIC);
  assert_int_equal(context->sweeps + stored_winners(), 0);
  kiln_operator winner = run_in(sample, KILN_TUNE_RUNNING);
  assert_true(kiln_operator_equal(run_in(sample, KILN_TUNE_STATIC), winner));
  assert_int_equal(context->sweeps, 1);
}

static void forcing_ignores_the_store(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("add N=100");
  run_in(sample, KILN_TUNE_TUNED);
  restart("KILN_FORCE_CACHE_UPDATE");
  kiln_operator latest = run_in(sample, KILN_TUNE_TUNED);
  run_in(sample, KILN_TUNE_TUNED);
  assert_int_equal(context->sweeps, 1);
  restart(NULL);
  assert_true(kiln_operator_equal(run_in(sample, KILN_TUNE_STATIC), latest));
}

static void a_required_winner_is_not_the_models_pick(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("add N=100");
  restart("KILN_REQUIRE_TUNE_CACHE");
  sample->call.options.tune_mode = KILN_TUNE_STATIC;
  assert_fails(kiln_run(context, &sample->call.args.header, &sample->call.options), KILN_STALE, "add N=100 a=bfloat16");
  run_in(sample_of("add N=100 a=strided"), KILN_TUNE_STATIC); /* it has one candidate */
  run_in(sample_of("add N=500"), KILN_TUNE_TUNED);
  run_in(sample, KILN_TUNE_STATIC);
  assert_int_equal(context->sweeps, 1);
}

static void bad_settings_are_refused(void **state) {
  (void)state;
  kiln_context *other = NULL;
  setenv("KILN_TUNE_MODE", "fast", 1);
  assert_fails(kiln_context_create(NULL, &other), KILN_INVALID, "KILN_TUNE_MODE");
  unsetenv("KILN_TUNE_MODE");
  kiln_sample *sample = sample_of("add N=8");
  sample->call.options.tune_mode = 9;
  assert_fails(kiln_run(context, &sample->call.args.header, &sample->call.options), KILN_INVALID, "tune_mode is 9");
}

/* ---- Living with the caller ---- */

static void accumulating_on_a_cold_store_adds_once(void **state) {
  (void)state;
  needs_hopper();
  kiln_sample *sample = sample_of("gemm M=8 N=16 K=64 c=fp32 out=c");
  SET(tensor_of(sample, "a"), 1), SET(tensor_of(sample, "b"), 2), SET(tensor_of(sample, "c"), 5);
  run_in(sample, KILN_TUNE_TUNED);
  assert_int_equal(context->sweeps, 1);
  EXPECT(tensor_of(sample, "out"), 0, 133);
}

static void nothing_is_measured_in_a_capture(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("add N=100");
  kiln_visit visit;
  cu_graph graph = NULL;
  cu_graph_exec exec = NULL;
  void **stream = &sample->call.options.stream;
  assert_ok(kiln_device_enter(device, &visit));
  assert_ok(kiln_synchronize(device, NULL));
  assert_ok(KILN_CUDA(cuStreamCreate, stream, CU_STREAM_NON_BLOCKING));
  assert_ok(KILN_CUDA(cuStreamBeginCapture, *stream, 0));
  for (int i = 0; i < 2; i++) assert_ok(kiln_run(context, &sample->call.args.header, &sample->call.options));
  assert_ok(KILN_CUDA(cuStreamEndCapture, *stream, &graph));
  assert_int_equal(context->sweeps + stored_winners(), 0);

  run_in(sample, KILN_TUNE_TUNED);
  assert_int_equal(stored_winners(), 1);
  assert_ok(kiln_sample_reset(sample));
  assert_ok(kiln_synchronize(device, NULL));
  assert_ok(KILN_CUDA(cuGraphInstantiateWithFlags, &exec, graph, 0));
  assert_ok(KILN_CUDA(cuGraphLaunch, exec, *stream));
  assert_ok(kiln_synchronize(device, *stream));
  expect_correct(sample, "add N=100");
  kiln_driver.cuGraphExecDestroy(exec), kiln_driver.cuGraphDestroy(graph), kiln_driver.cuStreamDestroy(*stream);
  kiln_device_leave(visit);
}

static void many_token_counts_need_few_sweeps(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("add N=1200");
  for (int tokens = 1000; tokens < 1200; tokens++) {
    uint64_t bytes = 0;
    tensor_of(sample, "a")->shape[0] = tensor_of(sample, "b")->shape[0] = tensor_of(sample, "out")->shape[0] = tokens;
    assert_ok(kiln_workspace_size(context, &sample->call.args.header, NULL, &bytes));
  }
  assert_int_equal(context->sweeps, 2);
  assert_true(kiln_kernel_cache_compiles(context->kernels) <= 8);
}

static kiln_status run_sample(void *samples, int64_t index) {
  return kiln_run(context, &((kiln_sample **)samples)[index]->call.args.header, NULL);
}

static void eight_threads_sweep_once(void **state) {
  (void)state;
  kiln_sample *samples[8];
  for (int i = 0; i < KILN_COUNT(samples); i++) samples[i] = sample_of("add N=100");
  assert_ok(kiln_parallel_for(KILN_COUNT(samples), KILN_COUNT(samples), run_sample, (void *)samples));
  for (int i = 0; i < KILN_COUNT(samples); i++) expect_correct(samples[i], "add N=100");
  assert_int_equal(context->sweeps, 1);
}

static void a_repeated_call_follows_its_addresses_and_is_still_checked(void **state) {
  (void)state;
  kiln_sample *first = sample_of("add N=128"), *second = sample_of("add N=128"), *wide = sample_of("add N=256");
  run_in(first, KILN_TUNE_STATIC);
  SET(tensor_of(second, "a"), 1), SET(tensor_of(second, "b"), 2);
  run_in(second, KILN_TUNE_STATIC);
  EXPECT(tensor_of(second, "out"), 0, 3);
  expect_correct(first, "add N=128");

  /* Both calls have the same shapes and alignment, and only in the second does the output run into an input. */
  kiln_sample *longer = sample_of("add N=512");
  run_in(wide, KILN_TUNE_STATIC);
  *tensor_of(wide, "a") = kiln_tensor_slice(*tensor_of(longer, "a"), 0, 0, 256);
  *tensor_of(wide, "out") = kiln_tensor_slice(*tensor_of(longer, "a"), 0, 128, 256);
  assert_fails(kiln_run(context, &wide->call.args.header, NULL), KILN_INVALID, "out overlaps a");
  tensor_of(first, "b")->data = NULL;
  assert_fails(kiln_run(context, &first->call.args.header, NULL), KILN_INVALID, "data is NULL");
}

/* ---- Accuracy ---- */

static const char product[] = "gemm M=8 N=16 K=64 dtype=fp32";

static kiln_sample *product_within(double atol) {
  kiln_sample *sample = sample_of("%s", product);
  sample->call.options.atol = atol;
  return sample;
}

/* The share of the budget that rounding the operands to fp16 took, in the sample's sweep. */
static double repacking_uses(const kiln_sample *sample) {
  size_t index = 0;
  json_t *candidate = NULL;
  const json_t *candidates = json_object_get(choice_for(sample).record, "candidates");
  json_array_foreach(candidates, index, candidate) {
    if (strcmp(json_string_value(json_object_get(candidate, "operator")), "gemm_repack") == 0) break;
  }
  return json_number_value(json_object_get(candidate, "budget_used"));
}

static void a_loose_budget_rounds_and_a_tight_one_escalates(void **state) {
  (void)state;
  needs_hopper();
  kiln_sample *loose = product_within(0.01), *tight = product_within(1e-5);
  run_in(loose, KILN_TUNE_TUNED);
  assert_in_range(100 * repacking_uses(loose), 1, 80);
  expect_correct(loose, product);
  assert_string_equal(warnings(), "");
  assert_true(kiln_operator_is_exact(run_in(tight, KILN_TUNE_TUNED), &tight->call));
  expect_correct(tight, product);
  const char *explanation = shell(0, "\"$KILN\" explain %s --atol 1e-5", product);
  expect_text(explanation, "times the budget, where 0.8 is allowed");
  expect_text(explanation, "escalated to IEEE fp32");
}

static void a_budget_that_is_met_without_headroom_escalates(void **state) {
  (void)state;
  needs_hopper();
  kiln_sample *loose = product_within(0.01);
  run_in(loose, KILN_TUNE_TUNED);
  double error = repacking_uses(loose) * 0.01;
  kiln_sample *close = product_within(error / 0.9);
  assert_true(kiln_operator_is_exact(run_in(close, KILN_TUNE_TUNED), &close->call));
  assert_in_range(100 * repacking_uses(close), 81, 91);

  /* Nothing computes in bfloat16 to this budget, and the caller is told. */
  kiln_sample *halves = sample_of("gemm M=8 N=16 K=64");
  halves->call.options.atol = 1e-6;
  assert_string_equal(run_in(halves, KILN_TUNE_TUNED).family->name, "gemm_general");
  expect_text(warnings(), "escalated to gemm_general, in IEEE fp32");
}

static void an_unchecked_budget_rounds_nothing(void **state) {
  (void)state;
  kiln_sample *sample = product_within(0.01);
  assert_true(kiln_operator_is_exact(run_in(sample, KILN_TUNE_STATIC), &sample->call));
}

/* ---- The SM budget ---- */

static int64_t launched_blocks;
static cu_result (*real_launch)(const cu_launch_config *, cu_kernel, void **, void **);

static cu_result spy(const cu_launch_config *config, cu_kernel kernel, void **parameters, void **extra) {
  launched_blocks = config->grid[0];
  return real_launch(config, kernel, parameters, extra);
}

static void grids_keep_to_the_sm_budget_in_whole_clusters(void **state) {
  (void)state;
  needs_hopper();
  static const char words[] = "gemm M=520 N=520 K=64";
  kiln_sample *sample = sample_of(words);
  assert_fails(kiln_set_num_sms(context, target()->sm_count + 1), KILN_INVALID, "SMs");
  assert_fails(kiln_set_num_sms(context, -1), KILN_INVALID, "num_sms is -1");
  for (int sms = 1; sms <= 3; sms += 2) {
    assert_ok(kiln_set_num_sms(context, sms));
    assert_int_equal(kiln_get_num_sms(context, device), sms);
    assert_ok(kiln_sample_reset(sample));
    real_launch = kiln_driver.cuLaunchKernelEx, kiln_driver.cuLaunchKernelEx = spy;
    run_in(sample, KILN_TUNE_STATIC);
    kiln_driver.cuLaunchKernelEx = real_launch;
    const kiln_kernel_spec *launched = &kiln_last_artifact()->kernels[0].spec;
    assert_in_range(launched_blocks, 1, sms * kiln_max(launched->blocks_per_sm, 1));
    assert_int_equal(launched_blocks % kiln_max(launched->cluster, 1), 0);
    expect_correct(sample, words);
  }
  assert_ok(kiln_set_num_sms(context, 0));
  assert_int_equal(kiln_get_num_sms(context, device), target()->sm_count);
}

static void a_winner_belongs_to_its_sm_budget(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("add N=100");
  run_in(sample, KILN_TUNE_TUNED);
  assert_ok(kiln_set_num_sms(context, 2));
  assert_int_equal(choice_for(sample).basis, KILN_CHOSEN_BY_MODEL);
  sample->call.options.num_sms = target()->sm_count;
  assert_int_equal(choice_for(sample).basis, KILN_CHOSEN_MEASURED);
}

/* ---- Batch invariance ---- */

static void a_rows_bits_do_not_depend_on_the_batch(void **state) {
  (void)state;
  static const struct {
    const char *call, *input;
  } calls[] = {{"gemm M=300 N=32 K=1024 out=fp32", "a"}, {"layernorm M=300 N=1024 out=fp32", "x"}};
  for (int i = 0; i < KILN_COUNT(calls); i++) {
    kiln_sample *sample = sample_of("%s", calls[i].call);
    kiln_tensor *in = tensor_of(sample, calls[i].input), *out = tensor_of(sample, "out"), whole_in = *in,
                whole_out = *out;
    sample->call.options.determinism = KILN_BATCH_INVARIANT;
    kiln_operator first = run_in(sample, KILN_TUNE_TUNED);
    const double *whole = values_of(out);
    int axis = out->rank - 2;
    for (int rows = 1; rows < 100; rows = 6 * rows + 1) {
      *in = kiln_tensor_slice(whole_in, axis, 131, rows), *out = kiln_tensor_slice(whole_out, axis, 0, rows);
      assert_true(kiln_operator_equal(run_in(sample, KILN_TUNE_TUNED), first));
      expect_values(out, 0, whole + 131 * out->shape[axis + 1], kiln_tensor_elements(out));
    }
  }
  assert_int_equal(context->sweeps, 0);
}

/* ---- Problems ---- */

static kiln_text text_of(const kiln_call *call, kiln_problem *problem) {
  kiln_text text = {0};
  kiln_problem_of(call, problem);
  kiln_problem_describe(problem, &text);
  return text;
}

/* Whatever its layouts, a call's text gives a call that families cannot tell from it, and that has the same contract.
 */
static void a_call_survives_being_written_down(void **state) {
  (void)state;
  static const char *const calls[] = {"gemm B=2 M=24 N=40 K=64 bias=fp32 c=fp16 activation=gelu",
                                      "attention B=2 S=16 T=24 H=4 G=2 D=64 causal=1", "add N=3x5x8",
                                      "layernorm M=2x8 N=96"};
  const kiln_target *hopper = NULL;
  assert_ok(kiln_target_named("sm_90", &hopper));
  kiln_random random = kiln_random_start(1, 0);
  for (int trial = 0; trial < 400; trial++) {
    kiln_recipe recipe = recipe_of(calls[trial % KILN_COUNT(calls)]);
    for (int i = 0; i < recipe.operation->field_count; i++)
      if (kiln_random_chance(&random, 0.5)) recipe.fields[i].layout = kiln_random_below(&random, KILN_LAYOUT_BROADCAST);
    kiln_call call, again;
    kiln_problem problem, parsed;
    assert_ok(kiln_recipe_bind(&recipe, 0, NULL, hopper, &call));
    call.options.atol = 1.0 / 1024, call.options.num_sms = 7;
    kiln_text text = text_of(&call, &problem);
    assert_ok(kiln_problem_parse_line(&parsed, recipe.operation, strchr(text.data, ' ')));
    assert_ok(kiln_problem_bind(&parsed, 0, hopper, &again));
    kiln_text second = text_of(&again, &problem);
    assert_string_equal(strchr(strchr(text.data, ' ') + 1, ' '), strchr(strchr(second.data, ' ') + 1, ' '));
    for (int i = 0; i < context->operator_count; i++) {
      kiln_operator op = context->operators[i].op;
      again.target = hopper;
      if (op.family->operation == call.operation &&
          !kiln_operator_declines(op, &call) != !kiln_operator_declines(op, &again))
        fail_msg("%s tells a call from \"%s\"", kiln_operator_name_of(op).text, text.data);
    }
    free(text.data), free(second.data);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      WITH_A_STORE(tuned_is_the_default_and_measures_each_bucket_once),
      WITH_A_STORE(the_winner_is_the_fastest_candidate),
      WITH_A_STORE(running_measures_once_for_a_contract),
      WITH_A_STORE(static_never_measures_and_leaves_the_others_free_to),
      WITH_A_STORE(forcing_ignores_the_store),
      WITH_A_STORE(a_required_winner_is_not_the_models_pick),
      WITH_A_STORE(bad_settings_are_refused),
      WITH_A_STORE(accumulating_on_a_cold_store_adds_once),
      WITH_A_STORE(nothing_is_measured_in_a_capture),
      WITH_A_STORE(many_token_counts_need_few_sweeps),
      WITH_A_STORE(eight_threads_sweep_once),
      WITH_A_STORE(a_repeated_call_follows_its_addresses_and_is_still_checked),
      WITH_A_STORE(a_loose_budget_rounds_and_a_tight_one_escalates),
      WITH_A_STORE(a_budget_that_is_met_without_headroom_escalates),
      WITH_A_STORE(an_unchecked_budget_rounds_nothing),
      WITH_A_STORE(grids_keep_to_the_sm_budget_in_whole_clusters),
      WITH_A_STORE(a_winner_belongs_to_its_sm_budget),
      WITH_A_STORE(a_rows_bits_do_not_depend_on_the_batch),
      WITH_A_STORE(a_call_survives_being_written_down),
  };
  return run_with_stores(tests, KILN_COUNT(tests));
}
