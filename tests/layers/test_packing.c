/* Skipping padding: the operators that take a count of rows, and the steps plan with it against the same without. */
#include "device/memory.h"
#include "dispatch/dispatch.h"
#include "layers/invent.h"
#include "layers/stack.h"
#include "layers/transformer.h"
#include "operator/problem.h"
#include "operator/sample.h"
#include "ops/gemm/gemm.h"
#include "ops/norm/norm.h"

enum { GPU = 0 };

static kiln_context *context;
static bool every_operator;

static float *download(const kiln_tensor *tensor) {
  float *values = zeroed(kiln_tensor_elements(tensor), sizeof *values);
  OK(kiln_copy(values, KILN_CPU, tensor->data, tensor->device, kiln_tensor_bytes(tensor), NULL));
  return values;
}

static void assert_near(const float *found, const float *expected, int64_t count, float atol, float rtol) {
  for (int64_t i = 0; i < count; i++) {
    float bound = expected[i] == 0 ? 0 : fmaxf(atol, rtol * fabsf(expected[i]));
    if (!(fabsf(found[i] - expected[i]) <= bound)) fail_msg("element %d is %g, not %g", (int)i, found[i], expected[i]);
  }
}

static kiln_sample *sample_of(const kiln_problem *problem, int device) {
  kiln_sample *sample = NULL;
  OK(kiln_sample_create(&problem->recipe, (kiln_sample_settings){device, &problem->options}, &sample));
  return sample;
}

static const kiln_tensor *result_of(const kiln_sample *sample) {
  return kiln_call_tensor(&sample->call, kiln_first_output(sample->call.operation));
}

/* The index of one of a family's knobs, or -1. */
static int knob_of(const kiln_family *family, const char *name) {
  for (int i = 0; i < kiln_family_knob_count(family); i++)
    if (strcmp(family->knobs[i], name) == 0) return i;
  return -1;
}

/* ---- Counted rows ---- */

enum { ROWS = 2900, LARGEST_TILE = 256 }; /* more rows than a GEMM's band of tiles */

static void skips_uncounted_rows(kiln_operator op, kiln_sample *sample, const float *expected) {
  static const int32_t counts[] = {2307, 1, 0};
  int64_t width = kiln_tensor_elements(result_of(sample)) / ROWS;
  void *count = NULL;
  OK(kiln_allocate(GPU, sizeof *counts, &count));
  kiln_call call = sample->call;
  call.packing = (kiln_packing){ROWS, count};
  kiln_artifact *artifact = NULL;
  OK(kiln_prepare(context, op, &call, &artifact));
  for (int i = 0; i < KILN_COUNT(counts); i++) {
    OK(kiln_copy(count, GPU, &counts[i], KILN_CPU, sizeof *counts, NULL));
    OK(kiln_sample_reset(sample));
    OK(kiln_execute(artifact, &call));
    float *found = download(result_of(sample));
    assert_near(found, expected, counts[i] * width, 1e-4F, 1e-4F);
    for (int64_t at = (counts[i] ? counts[i] + LARGEST_TILE : 0) * width; at < ROWS * width; at++)
      if (!isnan(found[at])) fail_msg("%s wrote row %d", kiln_operator_name_of(op).text, (int)(at / width));
    free(found);
  }
  kiln_artifact_destroy(artifact);
  kiln_free(GPU, count);
}

/* It takes every `step`th of the tuned operators that accept the call. Those that swap take no count. */
static void operators_skip_uncounted_rows(const kiln_operation *operation, const char *words, int step) {
  if (kiln_gpu_count() == 0) skip();
  kiln_problem problem;
  OK(kiln_problem_parse_line(&problem, operation, words));
  problem.recipe.size[operation == &kiln_gemm_operation ? GEMM_M : ROWS_M] = ROWS;
  kiln_sample *reference = sample_of(&problem, KILN_CPU), *sample = sample_of(&problem, GPU);
  OK(kiln_run(context, &reference->call.args.header, NULL));
  int accepting = 0;
  for (int i = 0; i < context->operator_count; i++) {
    kiln_operator op = context->operators[i].op;
    if (op.family->operation != operation || op.family->tier != KILN_TIER_TUNED) continue;
    int swap = knob_of(op.family, "swap");
    if (kiln_operator_declines(op, &sample->call) || (swap >= 0 && op.config[swap])) continue;
    if (accepting++ % step == 1 || every_operator) skips_uncounted_rows(op, sample, result_of(reference)->data);
  }
  assert_true(accepting > 1);
  kiln_sample_destroy(reference);
  kiln_sample_destroy(sample);
}

static void products_skip_uncounted_rows(void **state) {
  (void)state;
  operators_skip_uncounted_rows(&kiln_gemm_operation, "N=72 K=128 dtype=fp16 b=transposed out=fp32", 15);
}

static void exact_products_skip_uncounted_rows(void **state) {
  (void)state;
  operators_skip_uncounted_rows(&kiln_gemm_operation, "N=72 K=8 dtype=fp32", 2);
}

static void norms_skip_uncounted_rows(void **state) {
  (void)state;
  operators_skip_uncounted_rows(&kiln_layernorm_operation, "N=96 dtype=fp32", 2);
}

/* ---- The plan ---- */

enum { BATCH = 5, LENGTH = 37, TOKENS = BATCH * LENGTH, WIDTH = 48 };

typedef enum { ALL_VALID, MIXED, NONE_VALID, MASK_KINDS } mask_kind;

typedef struct {
  const char *name, *words;
  bool final_norm, defers;
  int piece_kib;
} model_case;

static const model_case model_cases[] = {
    {"pre-norm, from ids to logits", "causal=1 V=50 P=64 ids=int32 logits=fp32", true, false, KILN_PIECE_KIB},
    {"pre-norm and split, in pieces", "causal=1 x=fp16", true, true, 60},
    {"pre-norm with no final norm", "x=fp32,padded", false, false, 60},
    {"post-norm with a final norm and no first", "post_norm=1 x=bf16", true, false, KILN_PIECE_KIB},
    {"with a feed-forward width that needs copies", "F=50 x=fp32", true, false, KILN_PIECE_KIB},
    {"BERT with its heads", "post_norm=1 V=50 P=64 C=3 ids=int64 pooled=fp32 class_logits=fp32", false, true,
     KILN_PIECE_KIB},
};

/* A mixed batch has a sequence that is short, one of padding alone, one padded on the left, one with holes and a whole
 * one. Padded rows of x hold NaN. */
static void set_mask(const kiln_transformer_args *args, mask_kind kind) {
  bool valid[TOKENS];
  for (int token = 0; token < TOKENS; token++) {
    int at = token % LENGTH;
    const bool mixed[BATCH] = {(at < 9), false, (at > 20), at % 3 == 1, true};
    valid[token] = kind == MIXED ? mixed[token / LENGTH] : kind == ALL_VALID;
    if (valid[token] || !kiln_tensor_present(&args->x)) continue;
    kiln_tensor row = kiln_tensor_slice(kiln_tensor_slice(args->x, 0, token / LENGTH, 1), 1, at, 1);
    OK(kiln_memory_set(GPU, row.data, 0xFF, (uint64_t)WIDTH * kiln_dtype_size(row.dtype), NULL));
  }
  OK(kiln_copy(args->mask.data, GPU, valid, KILN_CPU, sizeof valid, NULL));
}

static int kernels_with(const kiln_artifact *artifact, const char *folder, const char *name) {
  int count = 0;
  for (int i = 0; i < artifact->kernel_count; i++) {
    const kiln_kernel_spec *spec = &artifact->kernels[i].spec;
    for (const kiln_define *define = spec->defines; define->name && strstr(spec->file, folder); define++)
      count += strcmp(define->name, name) == 0 && define->value;
  }
  return count;
}

/* Scratch memory starts as NaN. */
static void run_steps(const model_case *c, bool packs, kiln_sample *sample) {
  const int knobs[] = {c->piece_kib, 0, c->defers, packs};
  const kiln_target *few_sms = NULL; /* on many, so few rows would be swapped, and not counted */
  OK(kiln_target_share(sample->call.target, 4, &few_sms));
  kiln_target target = *few_sms;
  target.l2_bytes = (int64_t)kiln_tensor_bytes(result_of(sample)); /* so that deferring is not declined */
  kiln_call call = sample->call;
  call.target = &target;
  kiln_artifact *artifact = NULL;
  uint64_t bytes = 0;
  OK(kiln_prepare(context, (kiln_operator){&kiln_transformer_steps, knobs}, &call, &artifact));
  assert_int_equal(kernels_with(artifact, "ops/gemm", "COUNTED") >= 3, packs);
  assert_int_equal(kernels_with(artifact, "ops/attention", "BY_SEQUENCE") > 0, packs);
  assert_int_equal(kernels_with(artifact, "ops/norm", "COUNTED") + kernels_with(artifact, "split.cu", "PACKED") > 0,
                   packs);
  OK(kiln_artifact_rehearse(artifact, &call, &bytes));
  OK(kiln_sample_set_workspace(sample, bytes));
  OK(kiln_sample_reset(sample));
  call.options = sample->call.options;
  OK(kiln_execute(artifact, &call));
  OK(kiln_sample_verify(sample, 0));
  kiln_artifact_destroy(artifact);
}

static void packing_changes_no_result(void **state) {
  const model_case *c = *state;
  if (kiln_gpu_count() == 0) skip();
  char words[256];
  snprintf(words, sizeof words, "B=%d S=%d D=%d H=3 F=96 layers=2 mask=bool out=fp32 %s", BATCH, LENGTH, WIDTH,
           c->words);
  kiln_problem problem;
  OK(kiln_problem_parse_line(&problem, &kiln_transformer_operation, words));
  OK(kiln_problem_furnish(&problem, GPU, false));
  kiln_model *model = problem.recipe.handle;
  if (c->final_norm && !model->config.final_norm) model->final_norm = model->layers[0][KILN_NORM1];
  model->config.final_norm = c->final_norm;

  kiln_sample *samples[] = {sample_of(&problem, GPU), sample_of(&problem, GPU)};
  for (int kind = 0; kind < MASK_KINDS; kind++) {
    for (int packs = 0; packs < 2; packs++) {
      set_mask(kiln_call_args(&samples[packs]->call), (mask_kind)kind);
      run_steps(c, packs, samples[packs]);
    }
    for (int i = 0; i < kiln_transformer_operation.field_count; i++) {
      const kiln_field *field = &kiln_transformer_operation.fields[i];
      const kiln_tensor *plain = kiln_call_tensor(&samples[0]->call, field);
      if (field->type != KILN_FIELD_OUTPUT || !kiln_tensor_present(plain)) continue;
      float *expected = download(plain), *found = download(kiln_call_tensor(&samples[1]->call, field));
      assert_near(found, expected, kiln_tensor_elements(plain), 2e-3F, 2e-2F);
      free(expected), free(found);
    }
  }
  kiln_sample_destroy(samples[0]);
  kiln_sample_destroy(samples[1]);
  if (model->final_norm.weight.data == model->layers[0][KILN_NORM1].weight.data) model->final_norm = (kiln_module){0};
  kiln_problem_release(&problem);
}

/* ---- The choice ---- */

static bool model_packs(const char *words) {
  kiln_problem problem;
  const kiln_target *target = NULL;
  kiln_call call;
  kiln_candidate *candidates = NULL;
  int count = 0;
  OK(kiln_problem_parse_line(&problem, &kiln_transformer_operation, words));
  OK(kiln_problem_furnish(&problem, GPU, true));
  OK(kiln_target_named("sm_90", &target));
  OK(kiln_problem_bind(&problem, GPU, target, &call));
  OK(kiln_rank(context, &call, &candidates, &count));
  assert_ptr_equal(candidates[0].op.family, &kiln_transformer_steps);
  bool packs = candidates[0].op.config[knob_of(&kiln_transformer_steps, "packs")];
  free(candidates);
  kiln_problem_release(&problem);
  return packs;
}

static void large_masked_calls_are_packed(void **state) {
  (void)state;
  assert_true(model_packs("B=32 S=128 D=768 H=12 F=3072 post_norm=1 x=fp32 mask=bool"));
  assert_false(model_packs("B=32 S=128 D=768 H=12 F=3072 post_norm=1 x=fp32"));
  assert_false(model_packs("B=1 S=32 D=768 H=12 F=3072 post_norm=1 x=fp32 mask=bool"));
}

/* With --all it takes every operator that has a count, and with another argument the tests that match that. */
int main(int argc, char **argv) {
  enum { OTHERS = 4 };
  struct CMUnitTest tests[OTHERS + KILN_COUNT(model_cases)] = {
      cmocka_unit_test(products_skip_uncounted_rows), cmocka_unit_test(exact_products_skip_uncounted_rows),
      cmocka_unit_test(norms_skip_uncounted_rows), cmocka_unit_test(large_masked_calls_are_packed)};
  for (int i = 0; i < KILN_COUNT(model_cases); i++)
    tests[OTHERS + i] =
        (struct CMUnitTest){model_cases[i].name, packing_changes_no_result, .initial_state = (void *)&model_cases[i]};
  every_operator = argc > 1 && strcmp(argv[1], "--all") == 0;
  if (argc > 1 + every_operator) cmocka_set_test_filter(argv[1 + every_operator]);
  if (kiln_context_create(NULL, &context) != KILN_OK) return 1;
  int failures = cmocka_run_group_tests(tests, NULL, NULL);
  kiln_context_destroy(context);
  return failures;
}
