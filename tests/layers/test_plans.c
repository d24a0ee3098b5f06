/* Each operator of each plan, forced, against the reference. */
#include "dispatch/dispatch.h"
#include "layers/shapes.h"
#include "layers/stack.h"

enum { GPU = 0 };

static kiln_context *context;

/* Sequences take turns to be whole, short, padded on the left and full of holes. The fifth is all padding. */
static bool is_valid(int sequence, int position, int length, uint64_t *seed) {
  if (sequence == 4) return false;
  switch (sequence % 4) {
  case 1: return position <= length / 3;
  case 2: return position >= 2 * length / 3;
  case 3: return uniform(seed) > -0.3;
  default: return true;
  }
}

static kiln_tensor upload(const void *data, kiln_dtype dtype, int rank, const int64_t *shape) {
  kiln_tensor tensor = kiln_tensor_view(NULL, dtype, GPU, rank, shape);
  OK(kiln_allocate(GPU, kiln_tensor_bytes(&tensor), &tensor.data));
  OK(kiln_copy(tensor.data, GPU, data, KILN_CPU, kiln_tensor_bytes(&tensor), NULL));
  return tensor;
}

/* Replaces x by the result. The target has an L2 so small that the call is near its size. */
static void run_in_place(const fused_shape *shape, const stack *s, bool post_norm, float *x, const bool *valid) {
  const int64_t sizes[] = {shape->batch, shape->length, shape->width};
  kiln_model *model = NULL;
  kiln_load_options options = stack_options(s, GPU);
  options.precision = KILN_PRECISION_FP16;
  OK(stack_create(s, options, &model));
  model->config.post_norm = post_norm; /* which only the steps plan can follow once the model is made */
  kiln_transformer_args args;
  OK(kiln_args_init(&args.header, KILN_OP_TRANSFORMER, sizeof args));
  args.model = model;
  args.x = args.out = upload(x, KILN_FLOAT32, 3, sizes);
  args.mask = upload(valid, KILN_BOOL, 2, sizes);

  kiln_call call;
  kiln_artifact *artifact = NULL;
  const kiln_target *real = NULL;
  OK(kiln_target_of_device(GPU, &real));
  kiln_target target = *real;
  target.l2_bytes = (int64_t)kiln_tensor_bytes(&args.x);
  OK(kiln_call_bind(&call, &kiln_transformer_operation, &args.header, NULL, &target));
  OK(kiln_prepare(context, (kiln_operator){shape->family, shape->knobs}, &call, &artifact));
  OK(kiln_execute(artifact, &call));
  OK(kiln_copy(x, KILN_CPU, args.out.data, GPU, kiln_tensor_bytes(&args.out), NULL));
  kiln_artifact_destroy(artifact);
  kiln_free(GPU, args.x.data);
  kiln_free(GPU, args.mask.data);
  kiln_model_destroy(model);
}

static bool is_for_this_gpu(const kiln_family *family) {
  const kiln_target *target = NULL;
  return kiln_gpu_count() > 0 && kiln_target_of_device(GPU, &target) == KILN_OK && kiln_family_runs_on(family, target);
}

/* Padding holds NaN, and so does the last sequence of a large batch, which must spoil no other. */
static void matches_the_reference(void **state) {
  const fused_shape *shape = *state;
  if (!is_for_this_gpu(shape->family)) skip();
  stack s = {.layers = 2,
             .width = shape->width,
             .heads = shape->heads,
             .ffn_width = shape->ffn_width,
             .causal = shape->causal};
  stack_fill(&s);
  float *queries = (float *)stack_data(&s, "layers.0.attention.q_proj.weight");
  for (int i = 0; i < s.width * s.width; i++) queries[i] *= 4; /* so that the softmax has peaks */
  float *weight = (float *)stack_data(&s, "layers.1.norm1.weight");
  for (int i = 0; i < 8; i++)
    weight[i] = i ? powf(10, (float)-i) : 0; /* from which a split stream cannot be read back */
  int tokens = shape->batch * shape->length, count = tokens * s.width;
  int spoiled = shape->batch > 8 ? tokens - shape->length : tokens;
  bool *valid = zeroed(tokens, sizeof *valid);
  float *x = zeroed(count, sizeof *x);
  double *expected = zeroed(count, sizeof *expected);
  for (int i = 0; i < tokens; i++)
    valid[i] = i >= spoiled || is_valid(i / shape->length, i % shape->length, shape->length, &s.seed);
  for (int i = 0; i < count; i++)
    expected[i] = x[i] = valid[i / s.width] && i / s.width < spoiled ? (float)(2 * uniform(&s.seed)) : NAN;
  for (int i = 0; i < tokens; i += shape->length) stack_reference(&s, expected + i * s.width, valid + i, shape->length);

  run_in_place(shape, &s, false, x, valid);
  for (int i = 0; i < count; i++) {
    double bound = valid[i / s.width] ? fmax(2e-3, 2e-2 * fabs(expected[i])) : 0;
    if (isnan(expected[i]) ? !isnan(x[i]) : !(fabs(x[i] - expected[i]) <= bound))
      fail_msg("token %d, channel %d is %g, not %g", i / s.width, i % s.width, x[i], expected[i]);
  }
  free(valid), free(x), free(expected);
  stack_free(&s);
}

static void configurations_of_steps_agree(void **state) {
  (void)state;
  if (kiln_gpu_count() == 0) skip();
  enum { BATCH = 4, LENGTH = 21, WIDTH = 64, COUNT = BATCH * LENGTH * WIDTH };
  stack s = {.layers = 2, .width = WIDTH, .heads = 2, .ffn_width = 128};
  stack_fill(&s);
  static float results[2][COUNT];
  bool valid[BATCH * LENGTH];
  for (int i = 0; i < BATCH * LENGTH; i++) valid[i] = is_valid(i / LENGTH, i % LENGTH, LENGTH, &s.seed);
  for (int run = 0; run < 2 * kiln_transformer_steps.config_count; run++) {
    int config = run % kiln_transformer_steps.config_count;
    fused_shape shape = {&kiln_transformer_steps, .batch = BATCH, .length = LENGTH, .width = WIDTH};
    memcpy(shape.knobs, kiln_family_operator(shape.family, config).config, sizeof shape.knobs);
    float *x = results[config > 0], *plain = results[0];
    uint64_t seed = 1;
    for (int i = 0; i < COUNT; i++) x[i] = valid[i / WIDTH] ? (float)uniform(&seed) : NAN;
    run_in_place(&shape, &s, run > config, x, valid);
    for (int i = 0; i < COUNT; i++) assert_true(fabsf(x[i] - plain[i]) <= fmaxf(2e-3F, 2e-2F * fabsf(plain[i])));
  }
  stack_free(&s);
}

/* With sublayers that add nothing, all of the error is the stream's. */
static void a_split_stream_is_far_finer_than_float16(void **state) {
  (void)state;
  if (kiln_gpu_count() == 0) skip();
  enum { LENGTH = 21, WIDTH = 64, COUNT = LENGTH * WIDTH };
  stack s = {.layers = 1, .width = WIDTH, .heads = 2, .ffn_width = WIDTH};
  stack_fill(&s);
  memset((void *)stack_data(&s, "layers.0.attention.out_proj.weight"), 0, sizeof(float[WIDTH][WIDTH]));
  memset((void *)stack_data(&s, "layers.0.attention.out_proj.bias"), 0, sizeof(float[WIDTH]));
  memset((void *)stack_data(&s, "layers.0.ffn_out.weight"), 0, sizeof(float[WIDTH][WIDTH]));
  memset((void *)stack_data(&s, "layers.0.ffn_out.bias"), 0, sizeof(float[WIDTH]));
  float *weight = (float *)stack_data(&s, "layers.0.norm2.weight");
  weight[0] = 0, weight[WIDTH - 1] = -1;

  float x[COUNT];
  double expected[COUNT];
  bool valid[LENGTH];
  memset(valid, true, sizeof valid);
  for (int i = 0; i < COUNT; i++) expected[i] = x[i] = (float)uniform(&s.seed);
  stack_reference(&s, expected, valid, LENGTH);
  fused_shape shape = {&kiln_transformer_steps, .batch = 1, .length = LENGTH, .width = WIDTH};
  memcpy(shape.knobs, kiln_deferring_steps().config, sizeof shape.knobs);
  run_in_place(&shape, &s, false, x, valid);
  for (int i = 0; i < COUNT; i++) assert_float_equal(x[i], expected[i], 2e-5);
  stack_free(&s);
}

int main(void) {
  struct CMUnitTest tests[KILN_COUNT(fused_shapes) + 2] = {[KILN_COUNT(fused_shapes)] =
                                                               cmocka_unit_test(configurations_of_steps_agree),
                                                           cmocka_unit_test(a_split_stream_is_far_finer_than_float16)};
  char names[KILN_COUNT(tests)][sizeof(kiln_operator_name) + NAME_SIZE];
  for (int i = 0; i < KILN_COUNT(fused_shapes); i++) {
    const fused_shape *shape = &fused_shapes[i];
    snprintf(names[i], sizeof names[i], "%s, length %d, width %d",
             kiln_operator_name_of((kiln_operator){shape->family, shape->knobs}).text, shape->length, shape->width);
    tests[i] = (struct CMUnitTest){names[i], matches_the_reference, .initial_state = (void *)shape};
  }
  if (kiln_context_create(NULL, &context) != KILN_OK) return 1;
  int failures = cmocka_run_group_tests(tests, NULL, NULL);
  kiln_context_destroy(context);
  return failures;
}
