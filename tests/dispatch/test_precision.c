/* A model's precision under its budget. */
#include "layers/stack.h"

#include "dispatch/store.h"
#include "layers/transformer.h"
#include "measure/compare.h"

enum { LENGTH = 12, WIDTH = 64 };

static const kiln_tolerance budget = {.atol = 2e-3, .rtol = 2e-2, .norm = INFINITY};
static stack weights;
static float input[LENGTH * WIDTH];

static void make_weights(void) {
  target();
  stack_free(&weights);
  weights = (stack){.layers = 1, .width = WIDTH, .heads = 1, .ffn_width = 64, .causal = true};
  stack_fill(&weights);
  uint64_t seed = 7;
  for (int i = 0; i < KILN_COUNT(input); i++) input[i] = (float)uniform(&seed);
}

static void scale(const char *name, float factor) {
  const kiln_tensor *tensor = &weights.tensors[stack_index(&weights, name)];
  for (int64_t i = 0; i < kiln_tensor_elements(tensor); i++) ((float *)tensor->data)[i] *= factor;
}

static kiln_load_options usual_options(void) {
  kiln_load_options options = stack_options(&weights, device);
  options.context = context;
  return options;
}

/* Fails unless the model meets `wanted`, and gives the stages that were escalated. */
static int64_t run_model(kiln_load_options load, const kiln_options *options, kiln_tolerance wanted) {
  kiln_model *model = NULL;
  int64_t escalated = -1;
  assert_ok(stack_create(&weights, load, &model));
  assert_ok(kiln_model_property(model, "escalated", &escalated));

  kiln_sample *buffers = sample_of("add N=1x%dx%d dtype=fp32", LENGTH, WIDTH);
  kiln_transformer_args args;
  assert_ok(kiln_args_init(&args.header, KILN_OP_TRANSFORMER, sizeof args));
  args.model = model, args.x = *tensor_of(buffers, "a"), args.out = *tensor_of(buffers, "out");
  assert_ok(kiln_copy(args.x.data, device, input, KILN_CPU, sizeof input, NULL));
  assert_ok(kiln_run(context, &args.header, options));

  double expected[KILN_COUNT(input)];
  bool valid[LENGTH];
  for (int i = 0; i < KILN_COUNT(input); i++) expected[i] = input[i], valid[i / WIDTH] = true;
  stack_reference(&weights, expected, valid, LENGTH);
  kiln_comparison result = kiln_compare(values_of(&args.out), expected, KILN_COUNT(input), wanted);
  if (!result.passed) fail_msg("the error is %g times the budget", result.used);
  kiln_model_destroy(model);
  return escalated;
}

static void overflowing_weights_are_escalated_after_a_tame_model_was_tuned(void **state) {
  (void)state;
  needs_hopper();
  make_weights();
  assert_int_equal(run_model(usual_options(), NULL, budget), 0);
  assert_true(context->sweeps > 0);
  assert_string_equal(warnings(), "");

  scale("layers.0.ffn_in.weight", 1e6F), scale("layers.0.ffn_out.weight", 1e-6F);
  for (int process = 0; process < 2; process++) {
    size_t before = strlen(warnings());
    context->tune_mode = KILN_TUNE_STATIC; /* which still takes the tame model's winner, if it may */
    assert_int_equal(run_model(usual_options(), NULL, budget), KILN_FFN_STAGE);
    expect_text(warnings() + before, "float16 operands overflow");
    expect_text(warnings() + before, "escalated ffn to ");
    restart(NULL);
  }
  expect_text(shell(0, "\"$KILN\" cache"), "2 models' precisions");
}

static void a_real_sample_finds_what_a_made_up_one_does_not(void **state) {
  (void)state;
  make_weights();
  context->tune_mode = KILN_TUNE_STATIC;

  /* A norm makes a row with one large element about 8 there, while a normal row stays under 4. */
  float *gain = (float *)stack_data(&weights, "layers.0.norm2.weight");
  float *in = (float *)stack_data(&weights, "layers.0.ffn_in.weight");
  gain[0] = 1e4F;
  for (int row = 0; row < weights.ffn_width; row++) in[(ptrdiff_t)row * WIDTH] = (float)(row % 3 - 1) / 8192;
  kiln_load_options options = usual_options();
  assert_int_equal(run_model(options, NULL, budget), 0);
  input[0] = 1000;
  options.sample = kiln_tensor_view(input, KILN_FLOAT32, KILN_CPU, 3, (int64_t[]){1, LENGTH, WIDTH});
  assert_int_not_equal(run_model(options, NULL, budget), 0);

  kiln_model *model = NULL;
  options.sample.shape[2] = WIDTH / 2;
  assert_fails(stack_create(&weights, options, &model), KILN_INVALID, "the sample does not fit");
}

static void a_tighter_budget_is_met_whether_the_model_or_the_call_has_it(void **state) {
  (void)state;
  make_weights();
  context->tune_mode = KILN_TUNE_STATIC;
  const kiln_tolerance tight = {.atol = 2e-5, .norm = INFINITY};
  kiln_options options;
  kiln_options_init(&options, sizeof options);
  options.atol = tight.atol;
  assert_int_equal(run_model(usual_options(), &options, tight), 0);
  kiln_load_options load = usual_options();
  load.atol = tight.atol;
  assert_int_equal(run_model(load, NULL, tight), KILN_ATTENTION_STAGE | KILN_FFN_STAGE);
  expect_text(warnings(), "escalated the model to IEEE fp32");
}

/* Whether a model of these weights would defer a call whose residual is the size of L2. */
static bool would_defer(void) {
  kiln_model *model = NULL;
  assert_ok(stack_create(&weights, usual_options(), &model));
  kiln_transformer_args args;
  assert_ok(kiln_args_init(&args.header, KILN_OP_TRANSFORMER, sizeof args));
  const int64_t shape[] = {1, target()->l2_bytes / WIDTH / (int64_t)sizeof(float), WIDTH};
  args.model = model, args.x = args.out = kiln_tensor_view(NULL, KILN_FLOAT32, device, 3, shape);
  kiln_call call;
  assert_ok(kiln_call_bind(&call, &kiln_transformer_operation, &args.header, NULL, NULL));
  bool defers = !kiln_operator_declines(kiln_deferring_steps(), &call);
  kiln_model_destroy(model);
  return defers;
}

static void results_that_overflow_float16_are_never_deferred(void **state) {
  (void)state;
  make_weights();
  context->tune_mode = KILN_TUNE_STATIC;
  for (int stored = 0; stored < 2; stored++) assert_true(would_defer());
  ((float *)stack_data(&weights, "layers.0.ffn_out.bias"))[3] = 1e5F;
  for (int stored = 0; stored < 2; stored++) assert_false(would_defer());
  assert_int_equal(run_model(usual_options(), NULL, budget), 0);
  assert_string_equal(warnings(), "");
}

static void a_damaged_verdict_is_named_and_left(void **state) {
  (void)state;
  make_weights();
  context->tune_mode = KILN_TUNE_STATIC;
  run_model(usual_options(), NULL, budget);
  shell(0, "truncate -s 40 cache/precisions/*");
  assert_int_equal(run_model(usual_options(), NULL, budget), 0);
  expect_text(warnings(), "cache/precisions/sm_");
  assert_string_equal(shell(0, "cat cache/precisions/* | wc -c"), "40\n");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      WITH_A_STORE(overflowing_weights_are_escalated_after_a_tame_model_was_tuned),
      WITH_A_STORE(a_real_sample_finds_what_a_made_up_one_does_not),
      WITH_A_STORE(a_tighter_budget_is_met_whether_the_model_or_the_call_has_it),
      WITH_A_STORE(results_that_overflow_float16_are_never_deferred),
      WITH_A_STORE(a_damaged_verdict_is_named_and_left),
  };
  int failed = run_with_stores(tests, KILN_COUNT(tests));
  stack_free(&weights);
  return failed;
}
