/* The stack against its reference. Each test runs on the CPU, and again on a GPU. */
#include "device/memory.h"
#include "dispatch/dispatch.h"
#include "layers/stack.h"
#include "layers/transformer.h"

enum { BATCH = 3, LENGTH = 21, TOKENS = BATCH * LENGTH, MAX_OWNED = 96 + 2 * KILN_RECENT_GRAPHS };

typedef struct {
  double atol, rtol;
} budget;

static const budget FP32_BUDGET = {2e-5, 2e-5}, FP16_BUDGET = {2e-3, 2e-2};

typedef enum { NO_MASK, PREFIX, LEFT_PADDING, HOLES, MASK_KINDS } mask_kind;

/* A model and a call of it. */
typedef struct {
  int32_t device;
  budget budget; /* the device's default */
  stack stack;
  kiln_model *model;
  kiln_transformer_args args;
  bool valid[TOKENS];
  double expected[TOKENS * MAX_WIDTH];
  void *owned[MAX_OWNED]; /* on the device */
  int owned_count;
} trial;

static kiln_context *context;
static const int32_t cpu = KILN_CPU, gpu = 0;

static int set_up(void **state) {
  trial *t = zeroed(1, sizeof *t);
  t->device = *(const int32_t *)*state;
  t->budget = t->device == KILN_CPU ? FP32_BUDGET : FP16_BUDGET;
  *state = t;
  return 0;
}

static int tear_down(void **state) {
  trial *t = *state;
  for (int i = 0; i < t->owned_count; i++) kiln_free(t->device, t->owned[i]);
  kiln_model_destroy(t->model);
  stack_free(&t->stack);
  free(t);
  return 0;
}

static const stack SMALL = {.layers = 2, .width = 64, .heads = 2, .ffn_width = 128, .causal = true};
static const stack UNFUSED = {.layers = 2, .width = 48, .heads = 3, .ffn_width = 96, .causal = true};
static const stack GPT2 = {.layers = 2, .width = 64, .heads = 2, .ffn_width = 256, .vocabulary = 101, .causal = true};

static void use_stack(trial *t, stack shape) {
  if (t->device != KILN_CPU && kiln_gpu_count() == 0) skip();
  kiln_model_destroy(t->model);
  stack_free(&t->stack);
  t->stack = shape;
  stack_fill(&t->stack);
  OK(stack_create(&t->stack, stack_options(&t->stack, t->device), &t->model));
}

/* A dense tensor on the device, with a copy of `data` if that is not NULL. */
static kiln_tensor place(trial *t, const void *data, kiln_dtype dtype, int rank, const int64_t *shape) {
  kiln_tensor tensor = kiln_tensor_view(NULL, dtype, t->device, rank, shape);
  OK(kiln_allocate(t->device, kiln_tensor_bytes(&tensor), &tensor.data));
  assert_true(t->owned_count < MAX_OWNED);
  t->owned[t->owned_count++] = tensor.data;
  if (data) OK(kiln_copy(tensor.data, t->device, data, KILN_CPU, kiln_tensor_bytes(&tensor), NULL));
  return tensor;
}

static void begin_call(trial *t, mask_kind mask) {
  for (int token = 0; token < TOKENS; token++) {
    int position = token % LENGTH, kept = (int[]){LENGTH, 8, 0}[token / LENGTH];
    t->valid[token] = mask == NO_MASK || (mask == PREFIX && position < kept) ||
                      (mask == LEFT_PADDING && position >= LENGTH - kept) ||
                      (mask == HOLES && uniform(&t->stack.seed) > -0.3);
  }
  OK(kiln_args_init(&t->args.header, KILN_OP_TRANSFORMER, sizeof t->args));
  t->args.model = t->model;
  if (mask != NO_MASK) t->args.mask = place(t, t->valid, KILN_BOOL, 2, (int64_t[]){BATCH, LENGTH});
  t->args.out = place(t, NULL, KILN_FLOAT32, 3, (int64_t[]){BATCH, LENGTH, t->stack.width});
}

static void compute_expected(trial *t) {
  for (int first = 0; first < TOKENS; first += LENGTH)
    stack_reference(&t->stack, t->expected + first * t->stack.width, t->valid + first, LENGTH);
}

/* Padded rows hold NaN. A sequence-major x is stored as [S, B, D]. */
static void call_with_x(trial *t, mask_kind mask, kiln_dtype dtype, bool sequence_major) {
  begin_call(t, mask);
  int width = t->stack.width;
  void *x = zeroed(TOKENS * width, sizeof(float));
  for (int i = 0; i < TOKENS * width; i++) {
    int token = i / width, row = sequence_major ? token % LENGTH * BATCH + token / LENGTH : token;
    kiln_store(x, dtype, row * width + i % width, t->valid[token] ? 2 * uniform(&t->stack.seed) : NAN);
    t->expected[i] = kiln_load(x, dtype, row * width + i % width);
  }
  t->args.x = sequence_major ? kiln_tensor_transpose(place(t, x, dtype, 3, (int64_t[]){LENGTH, BATCH, width}), 0, 1)
                             : place(t, x, dtype, 3, (int64_t[]){BATCH, LENGTH, width});
  free(x);
  compute_expected(t);
}

static void call_with_ids(trial *t, mask_kind mask) {
  begin_call(t, mask);
  const stack *s = &t->stack;
  const float *tokens = stack_data(s, "wte.weight"), *positions = stack_data(s, "wpe.weight");
  int32_t ids[TOKENS];
  for (int token = 0; token < TOKENS; token++) {
    ids[token] = token * 50 % s->vocabulary;
    for (int i = 0; i < s->width; i++)
      t->expected[token * s->width + i] = tokens[ids[token] * s->width + i] + positions[token % LENGTH * s->width + i];
  }
  t->args.ids = place(t, ids, KILN_INT32, 2, (int64_t[]){BATCH, LENGTH});
  compute_expected(t);
}

/* `tensor` must have no gaps. An expected 0 must be exact. */
static void assert_within(const kiln_tensor *tensor, const double *expected, budget allowed) {
  void *actual = zeroed(kiln_tensor_elements(tensor), sizeof(float));
  OK(kiln_copy(actual, KILN_CPU, tensor->data, tensor->device, kiln_tensor_bytes(tensor), NULL));
  for (int64_t i = 0; i < kiln_tensor_elements(tensor); i++) {
    double value = kiln_load(actual, tensor->dtype, kiln_tensor_offset(tensor, tensor->rank, i));
    double bound = expected[i] == 0 ? 0 : fmax(allowed.atol, allowed.rtol * fabs(expected[i]));
    if (!(fabs(value - expected[i]) <= bound)) fail_msg("element %d is %g, not %g", (int)i, value, expected[i]);
  }
  free(actual);
}

static void run_and_compare(trial *t) {
  OK(kiln_run(context, &t->args.header, NULL));
  assert_within(&t->args.out, t->expected, t->budget);
}

/* How many of the latest call's children are of this operation and tier. */
static int children_of(const char *operation, kiln_tier tier) {
  const kiln_artifact *ran = kiln_last_artifact();
  int count = 0;
  for (int i = 0; i < ran->child_count; i++) {
    const kiln_family *family = ran->children[i].op.family;
    count += strcmp(family->operation->name, operation) == 0 && family->tier == tier;
  }
  return count;
}

/* ---- Results ---- */

static void honours_every_mask(void **state) {
  trial *t = *state;
  for (int causal = 0; causal < 2; causal++) {
    stack shape = SMALL;
    shape.causal = causal;
    use_stack(t, shape);
    for (int mask = 0; mask < MASK_KINDS; mask++) {
      call_with_x(t, (mask_kind)mask, KILN_FLOAT32, false);
      run_and_compare(t);
    }
  }
}

static void takes_odd_sizes(void **state) {
  trial *t = *state;
  use_stack(t, (stack){.layers = 1, .width = 39, .heads = 3, .ffn_width = 131, .causal = true});
  call_with_x(t, HOLES, KILN_FLOAT32, false);
  run_and_compare(t);
}

static void takes_any_dtype_and_strides(void **state) {
  trial *t = *state;
  use_stack(t, SMALL);
  call_with_x(t, PREFIX, KILN_BFLOAT16, false);
  run_and_compare(t);

  call_with_x(t, HOLES, KILN_FLOAT16, true);
  t->args.out = kiln_tensor_transpose(place(t, NULL, KILN_FLOAT16, 3, (int64_t[]){SMALL.width, LENGTH, BATCH}), 0, 2);
  t->budget = FP16_BUDGET;
  run_and_compare(t);
}

static void runs_in_place(void **state) {
  trial *t = *state;
  use_stack(t, SMALL);
  call_with_x(t, PREFIX, KILN_FLOAT32, false);
  t->args.out = t->args.x;
  run_and_compare(t);
}

static void compare_logits(trial *t, const char *head_name, mask_kind mask, kiln_tensor logits) {
  const int width = GPT2.width, vocabulary = GPT2.vocabulary;
  const float *head = stack_data(&t->stack, head_name);
  call_with_ids(t, mask);
  t->args.logits = logits;
  t->args.last_logits = place(t, NULL, KILN_FLOAT32, 2, (int64_t[]){BATCH, vocabulary});
  run_and_compare(t);

  double *expected = zeroed(TOKENS * vocabulary, sizeof(double));
  for (int i = 0; i < TOKENS * vocabulary; i++)
    for (int k = 0; k < width; k++)
      expected[i] += t->expected[i / vocabulary * width + k] * head[i % vocabulary * width + k];
  assert_within(&t->args.logits, expected, t->budget);
  for (int sequence = 0; sequence < BATCH; sequence++) {
    kiln_tensor last = kiln_tensor_slice(t->args.last_logits, 0, sequence, 1);
    int token = (sequence + 1) * LENGTH - 1;
    while (token > sequence * LENGTH && !t->valid[token]) token--;
    assert_within(&last, expected + token * vocabulary, t->budget);
  }
  free(expected);
}

static void gpt2_gives_logits(void **state) {
  trial *t = *state;
  use_stack(t, GPT2);
  compare_logits(t, "wte.weight", PREFIX, place(t, NULL, KILN_FLOAT32, 3, (int64_t[]){BATCH, LENGTH, GPT2.vocabulary}));
}

static void gpt2_may_have_its_own_head(void **state) {
  trial *t = *state;
  use_stack(t, GPT2);
  stack_add(&t->stack, "lm_head.weight", GPT2.vocabulary, GPT2.width, 0, 0.1);
  kiln_model_destroy(t->model);
  OK(stack_create(&t->stack, stack_options(&t->stack, t->device), &t->model));
  kiln_tensor sequence_major = place(t, NULL, KILN_FLOAT32, 3, (int64_t[]){LENGTH, BATCH, GPT2.vocabulary});
  compare_logits(t, "lm_head.weight", LEFT_PADDING, kiln_tensor_transpose(sequence_major, 0, 1));
}

static void copies_weights_from_any_device_and_strides(void **state) {
  trial *t = *state;
  use_stack(t, SMALL);
  stack moved = t->stack;
  for (int i = 0; i < moved.count; i++) {
    const kiln_tensor *dense = &t->stack.tensors[i];
    int64_t count = kiln_tensor_elements(dense);
    float *reversed = zeroed(count, sizeof(float));
    for (int64_t j = 0; j < count; j++) reversed[count - 1 - j] = ((const float *)dense->data)[j];
    kiln_tensor *view = &moved.tensors[i];
    *view = place(t, reversed, KILN_FLOAT32, dense->rank, dense->shape);
    view->data = (float *)view->data + count - 1;
    for (int axis = 0; axis < view->rank; axis++) view->strides[axis] *= -1;
    free(reversed);
  }
  kiln_model_destroy(t->model);
  OK(stack_create(&moved, stack_options(&moved, t->device), &t->model));
  call_with_x(t, NO_MASK, KILN_FLOAT32, false);
  run_and_compare(t);
}

/* ---- Precision ---- */

static void precision_comes_from_the_call_or_the_model(void **state) {
  trial *t = *state;
  use_stack(t, SMALL);
  call_with_x(t, HOLES, KILN_FLOAT32, false);
  kiln_options options;
  kiln_options_init(&options, sizeof options);
  options.precision = KILN_PRECISION_IEEE;
  OK(kiln_run(context, &t->args.header, &options));
  assert_within(&t->args.out, t->expected, FP32_BUDGET);

  kiln_load_options exact = stack_options(&t->stack, t->device);
  exact.precision = KILN_PRECISION_IEEE;
  kiln_model_destroy(t->model);
  OK(stack_create(&t->stack, exact, &t->model));
  t->args.model = t->model;
  OK(kiln_run(context, &t->args.header, NULL));
  assert_within(&t->args.out, t->expected, FP32_BUDGET);

  options.precision = KILN_PRECISION_FP16;
  OK(kiln_run(context, &t->args.header, &options));
  assert_within(&t->args.out, t->expected, FP16_BUDGET);
}

static void hopper_runs_tuned_kernels_only(void **state) {
  trial *t = *state;
  use_stack(t, UNFUSED);
  const kiln_target *target = NULL;
  OK(kiln_target_of_device(t->device, &target));
  if (target->arch != 90) skip();
  call_with_x(t, PREFIX, KILN_FLOAT32, false);
  run_and_compare(t);
  const char *const operations[] = {"gemm", "attention", "layernorm"};
  for (int i = 0; i < KILN_COUNT(operations); i++) {
    assert_true(children_of(operations[i], KILN_TIER_TUNED) > 0);
    assert_int_equal(children_of(operations[i], KILN_TIER_GENERAL), 0);
  }
}

static void refuses_weights_that_overflow_fp16(void **state) {
  trial *t = *state;
  use_stack(t, SMALL);
  ((float *)stack_data(&t->stack, "layers.1.ffn_in.weight"))[5] = 70000;
  kiln_model *model = NULL;
  kiln_load_options options = stack_options(&t->stack, t->device);
  options.precision = KILN_PRECISION_FP16; /* a budget would escalate it */
  REFUSED(stack_create(&t->stack, options, &model), KILN_UNSUPPORTED,
          "layers.1.ffn_in.weight holds 70000, which overflows float16");
}

/* ---- Graphs and memory ---- */

/* Only a call that comes again is replayed. */
static void repeat_and_compare(trial *t) {
  OK(kiln_run(context, &t->args.header, NULL));
  OK(kiln_memory_set(t->device, t->args.out.data, 0xff, kiln_tensor_bytes(&t->args.out), NULL));
  run_and_compare(t);
}

static void replays_follow_new_tensors_and_models(void **state) {
  trial *t = *state;
  use_stack(t, UNFUSED);
  for (int i = 0; i < KILN_RECENT_GRAPHS + 2; i++) {
    call_with_x(t, HOLES, KILN_FLOAT32, false);
    repeat_and_compare(t);
  }

  /* The same tensors with another model, which may well be at the old one's address. */
  float x[TOKENS * MAX_WIDTH];
  OK(kiln_copy(x, KILN_CPU, t->args.x.data, t->device, kiln_tensor_bytes(&t->args.x), NULL));
  for (int seed = 1; seed < 4; seed++) {
    stack other = UNFUSED;
    other.seed = (uint64_t)seed;
    other.layers = 1 + seed / 3;
    use_stack(t, other);
    t->args.model = t->model;
    for (int i = 0; i < TOKENS * UNFUSED.width; i++) t->expected[i] = x[i];
    compute_expected(t);
    repeat_and_compare(t);
  }
}

static kiln_status enqueue(void *data, void *stream) {
  const trial *t = data;
  kiln_options options;
  kiln_options_init(&options, sizeof options);
  options.stream = stream;
  return kiln_run(context, &t->args.header, &options);
}

static void runs_in_a_callers_capture(void **state) {
  trial *t = *state;
  use_stack(t, (stack){.layers = 3, .width = 64, .heads = 2, .ffn_width = 128});
  call_with_x(t, PREFIX, KILN_FLOAT32, false);
  kiln_transformer_args captured = t->args;
  kiln_visit visit;
  cu_graph_exec graph = NULL;
  OK(kiln_device_enter(t->device, &visit));
  OK(kiln_graph_record(&graph, enqueue, t));

  call_with_x(t, PREFIX, KILN_FLOAT32, false);
  OK(kiln_copy(captured.x.data, t->device, t->args.x.data, t->device, kiln_tensor_bytes(&captured.x), NULL));
  OK(KILN_CUDA(cuGraphLaunch, graph, NULL));
  assert_within(&captured.out, t->expected, t->budget);
  OK(KILN_CUDA(cuGraphExecDestroy, graph));
  kiln_device_leave(visit);
}

/* These budgets make pieces of one sequence, and pieces of two and one. */
static void pieces_make_up_the_batch(void **state) {
  trial *t = *state;
  use_stack(t, SMALL);
  const kiln_family *family = t->device == cpu ? &kiln_transformer_cpu : &kiln_transformer_steps;
  const int knobs[2][KILN_MAX_KNOBS] = {{1}, {t->device == cpu ? 60 : 40}};
  uint64_t bytes[2] = {0};
  for (int i = 0; i < 2; i++) {
    call_with_x(t, HOLES, KILN_FLOAT32, false);
    kiln_call call;
    kiln_artifact *artifact = NULL;
    OK(kiln_call_bind(&call, family->operation, &t->args.header, NULL, NULL));
    OK(kiln_prepare(context, (kiln_operator){family, knobs[i]}, &call, &artifact));
    OK(kiln_artifact_rehearse(artifact, &call, &bytes[i]));
    OK(kiln_execute(artifact, &call));
    assert_within(&t->args.out, t->expected, t->budget);
    kiln_artifact_destroy(artifact);
  }
  assert_in_range(bytes[1], 3 * bytes[0] / 2, 2 * bytes[0]); /* twice as much, less some alignment */
}

static void scratch_stays_bounded(void **state) {
  trial *t = *state;
  use_stack(t, SMALL);
  begin_call(t, NO_MASK);
  t->args.x = t->args.out = kiln_tensor_view(NULL, KILN_FLOAT32, t->device, 3, (int64_t[]){100000, 512, SMALL.width});
  uint64_t bytes = 0;
  OK(kiln_workspace_size(context, &t->args.header, NULL, &bytes));
  assert_in_range(bytes, 1U << 30, 9U << 28);
}

/* ---- Bad calls ---- */

static void refuses_tokens_out_of_range(void **state) {
  trial *t = *state;
  use_stack(t, GPT2);
  call_with_ids(t, NO_MASK);
  OK(kiln_model_check_tokens(t->model, &t->args.ids, NULL));
  const int64_t bad_ids[] = {-1, GPT2.vocabulary, (int64_t)1 << 32};
  for (int i = 0; i < KILN_COUNT(bad_ids); i++) {
    int64_t ids[TOKENS] = {[7] = bad_ids[i]};
    t->args.ids = place(t, ids, KILN_INT64, 2, (int64_t[]){BATCH, LENGTH});
    REFUSED(kiln_model_check_tokens(t->model, &t->args.ids, NULL), KILN_INVALID, "at index 7 is out of range");
    assert_int_equal(kiln_run(context, &t->args.header, NULL), t->device == cpu ? KILN_INVALID : KILN_OK);
  }
  OK(kiln_synchronize(t->device, NULL));
}

static void refuses_calls_that_do_not_fit(void **state) {
  trial *t = *state;
  use_stack(t, SMALL);
  call_with_x(t, NO_MASK, KILN_FLOAT32, false);
  kiln_transformer_args args = t->args;
  args.model = NULL;
  REFUSED(kiln_run(context, &args.header, NULL), KILN_INVALID, "model");
  args = t->args;
  args.x.shape[2] = 32;
  REFUSED(kiln_run(context, &args.header, NULL), KILN_INVALID, "the model's width is 64");
  args = t->args;
  args.last_logits.dtype = KILN_FLOAT32;
  REFUSED(kiln_args_shape_outputs(&args.header), KILN_INVALID, "no language head");
  args = t->args;
  args.ids = place(t, NULL, KILN_INT32, 2, (int64_t[]){BATCH, LENGTH});
  REFUSED(kiln_run(context, &args.header, NULL), KILN_INVALID, "exactly one of x and ids");
  args.x = (kiln_tensor){0};
  REFUSED(kiln_run(context, &args.header, NULL), KILN_INVALID, "no embeddings");

  use_stack(t, GPT2);
  args.model = t->model;
  args.ids = place(t, NULL, KILN_INT32, 2, (int64_t[]){1, POSITIONS + 1});
  REFUSED(kiln_run(context, &args.header, NULL), KILN_INVALID, "only 40 positions");
  if (t->device == cpu) return;
  args.ids.device = args.out.device = KILN_CPU;
  REFUSED(kiln_run(context, &args.header, NULL), KILN_INVALID, "the model is on device 0");
}

static void shapes_its_outputs(void **state) {
  trial *t = *state;
  use_stack(t, GPT2);
  call_with_ids(t, NO_MASK);
  t->args.ids.shape[0] = 0;
  t->args.out = (kiln_tensor){0};
  t->args.last_logits.dtype = KILN_FLOAT16;
  OK(kiln_args_shape_outputs(&t->args.header));
  assert_int_equal(t->args.out.dtype, KILN_FLOAT32);
  assert_string_equal(kiln_tensor_shape_text(&t->args.out).text, "0 x 21 x 64");
  assert_string_equal(kiln_tensor_shape_text(&t->args.last_logits).text, "0 x 101");
  assert_false(kiln_tensor_present(&t->args.logits));
  OK(kiln_run(context, &t->args.header, NULL));
}

#define ON(device, test) \
  { #test " on the " #device, test, set_up, tear_down, (void *)&(device) }
#define ON_BOTH(test) ON(cpu, test), ON(gpu, test)

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_BOTH(honours_every_mask),
      ON_BOTH(takes_odd_sizes),
      ON_BOTH(takes_any_dtype_and_strides),
      ON_BOTH(runs_in_place),
      ON_BOTH(gpt2_gives_logits),
      ON_BOTH(gpt2_may_have_its_own_head),
      ON_BOTH(copies_weights_from_any_device_and_strides),
      ON_BOTH(precision_comes_from_the_call_or_the_model),
      ON(gpu, hopper_runs_tuned_kernels_only),
      ON(gpu, refuses_weights_that_overflow_fp16),
      ON(gpu, replays_follow_new_tensors_and_models),
      ON(gpu, runs_in_a_callers_capture),
      ON_BOTH(pieces_make_up_the_batch),
      ON_BOTH(scratch_stays_bounded),
      ON_BOTH(refuses_tokens_out_of_range),
      ON_BOTH(refuses_calls_that_do_not_fit),
      ON_BOTH(shapes_its_outputs),
  };
  if (kiln_context_create(NULL, &context) != KILN_OK) return 1;
  int failures = cmocka_run_group_tests(tests, NULL, NULL);
  kiln_context_destroy(context);
  return failures;
}
