/* The GEMM's formats and scales, quantize, and the layers that are made of products. */
#include "ops/fixture.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void each_option_takes_its_fast_path(void **state) {
  (void)state;
  static const char direct[] = "gemm_sm90", copied[] = "gemm_repack convert_tiled gemm_sm90";
  static const struct {
    const char *change, *families;
    kiln_precision precision;
  } rows[] = {
      {"a=transposed b=dense", direct},
      {"N=67 bias=fp32", direct},
      {"K=131", copied},
      {"c=fp32 out=c accumulates=1 bias=fp32", direct},
      {"c=bf16 out=c accumulates=1", direct},
      {"a=e4m3 b=e5m2 scale_a=fp32,broadcast scale_b=fp32,broadcast", direct},
      {"a=e4m3 scale_a=fp32 scale_b=fp32", direct},
      {"a=e4m3 K=384 block_scale_a=fp32 block_scale_b=fp32", direct},
      {"a=e4m3,transposed b=dense", copied},
      {"b_up=transposed activation=swiglu bias=bf16 bias_up=bf16", direct},
      {"b=transposed,padded b_up=dense activation=geglu", copied},
      {"epilogue='D = gelu(accum) + r; p = accum' operand_names=r operand0=bf16 stored_names=p stored0=bf16", direct},
      {"dtype=fp32", "gemm_fp32"},
      {"dtype=fp32 a=transposed b=dense", "gemm_fp32"},
      {"dtype=fp32 K=131", "gemm_fp32"},
      {"dtype=fp32 N=67 a=transposed,misaligned b=dense", "gemm_fp32"},
      {"dtype=fp32 b_up=transposed activation=swiglu", "gemm_fp32"},
      {"dtype=fp32 a=strided", "gemm_general"},
      {"dtype=fp32 M=256 N=256 K=512", direct, KILN_PRECISION_TF32},
      {"dtype=fp32 M=256 N=256 K=512 b=dense", copied, KILN_PRECISION_TF32},
  };
  needs_hopper();
  for (int i = 0; i < KILN_COUNT(rows); i++) {
    char words[256];
    snprintf(words, sizeof words, "gemm M=48 N=64 K=128 %s", rows[i].change);
    kiln_sample *sample = sample_of("%s", words);
    sample->call.options.precision = rows[i].precision;
    run(sample);
    expect_families(rows[i].families, words);
    expect_correct(sample, words);
  }
}

static void each_scale_covers_its_own_elements(void **state) {
  (void)state;
  kiln_sample *sample = sample_of(
      "gemm M=2 N=130 K=144 a=e4m3 b=e5m2 out=fp32 scale_a=fp32 scale_b=fp32 block_scale_a=fp32 block_scale_b=fp32");
  SET(tensor_of(sample, "a"), 1);
  SET(tensor_of(sample, "b"), 0.5);
  SET(tensor_of(sample, "scale_a"), 1, 2);
  SET(tensor_of(sample, "scale_b"), 1, -1);
  SET(tensor_of(sample, "block_scale_a"), 1, 2, 3, 4);
  SET(tensor_of(sample, "block_scale_b"), 1, 10, 100, 1000);
  run(sample);
  static const double expected[2][2] = {{64 + 1600, 640 + 16000}, {2 * (192 + 3200), 2 * (1920 + 32000)}};
  for (int i = 0; i < 4; i++) {
    kiln_tensor part = kiln_tensor_slice(kiln_tensor_slice(*tensor_of(sample, "out"), 1, i / 2, 1), 2, i % 2 ? 128 : 0,
                                         i % 2 ? 2 : 128);
    EXPECT(&part, 0, expected[i / 2][i % 2], -expected[i / 2][i % 2]);
  }
}

/* Were it run for each part of K, the bias and c would count several times, and the activation would see parts. */
static void under_split_k_the_epilogue_runs_once(void **state) {
  (void)state;
  needs_hopper();
  kiln_sample *sample = sample_of("gemm M=9 N=72 K=1024 bias=fp32 c=fp32 out=fp32 alpha=0.25 beta=3 activation=gelu");
  SET(tensor_of(sample, "a"), 0.125);
  SET(tensor_of(sample, "b"), 0.0625);
  SET(tensor_of(sample, "bias"), -0.5);
  SET(tensor_of(sample, "c"), 2);
  kiln_candidate *candidates = NULL;
  int count = 0, splitting = 0;
  assert_ok(kiln_rank(context, &sample->call, &candidates, &count));
  for (int i = 0; i < count; i++) {
    kiln_operator_name name = kiln_operator_name_of(candidates[i].op);
    if (candidates[i].declined || !strstr(name.text, "split_k=") || strstr(name.text, "split_k=1 ")) continue;
    kiln_artifact *artifact = NULL;
    SET(tensor_of(sample, "out"), NAN);
    assert_ok(kiln_prepare(context, candidates[i].op, &sample->call, &artifact));
    assert_ok(kiln_sample_run(sample, artifact));
    kiln_artifact_destroy(artifact);
    EXPECT(tensor_of(sample, "out"), 1e-5, 1.39978920 + 6);
    splitting++;
  }
  free(candidates);
  assert_true(splitting > 0);
}

static void quantize_fills_the_range(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("quantize M=4 K=16 granularity=row x=fp32");
  kiln_tensor x[4], out[4];
  for (int i = 0; i < 4; i++)
    x[i] = kiln_tensor_slice(*tensor_of(sample, "x"), 0, i, 1),
    out[i] = kiln_tensor_slice(*tensor_of(sample, "out"), 0, i, 1);
  SET(&x[0], -896, 2, 34, 0);
  SET(&x[1], 0);
  SET(&x[2], NAN, 112);
  SET(&x[3], INFINITY, 1);
  run(sample);
  EXPECT(tensor_of(sample, "scale"), 0, 2, 0x1p-126, 0.25, INFINITY);
  EXPECT(&out[0], 0, -448, 1, 16, 0);
  EXPECT(&out[1], 0, 0);
  EXPECT(&out[2], 0, NAN, 448);
  EXPECT(&out[3], 0, NAN, 0);

  static const char *const granularities[] = {"granularity=tensor", "granularity=1x128 out=e5m2",
                                              "granularity=128x128"};
  for (int i = 0; i < KILN_COUNT(granularities); i++) run_correctly("quantize M=131 K=272 %s", granularities[i]);
  sample = sample_of("quantize M=0 K=16");
  run(sample);
  EXPECT(tensor_of(sample, "scale"), 0, 0x1p-126);
}

static const char mlp_gradients[] =
    "grad_x=dense grad_weight1=dense grad_weight2=dense grad_bias1=dense grad_bias2=dense";

static void an_mlp_is_products_alone(void **state) {
  (void)state;
  static const char *const activations[] = {"activation=gelu", "activation=swiglu"};
  needs_hopper();
  for (int i = 0; i < KILN_COUNT(activations); i++) {
    run(sample_of("mlp M=4x10 K=64 H=256 N=64 bias1=bf16 pre=bf16 hidden=bf16 %s", activations[i]));
    expect_families("mlp_products gemm_sm90", activations[i]);
    run(sample_of("mlp_backward M=4x10 K=64 H=256 N=64 %s %s", mlp_gradients, activations[i]));
    expect_families("mlp_backward_products column_sum_vector gemm_sm90", activations[i]);
  }
}

static void layers_take_any_view(void **state) {
  (void)state;
  static const char *const changes[] = {
      "",         "grad_out=broadcast", "x=misaligned grad_out=misaligned", "x=permuted grad_x=permuted pre=strided",
      "K=1 H=14", "K=7 H=2046"};
  for (int i = 0; i < KILN_COUNT(changes); i++)
    run_correctly(
        "linear_backward M=3x5 K=24 H=32 activation=swiglu pre=dense grad_x=dense grad_weight=fp32 grad_bias=fp32 %s",
        changes[i]);
  run_correctly("mlp M=3x5 K=24 H=32 N=8 activation=reglu x=permuted out=permuted pre=permuted hidden=permuted");
}

static void no_tokens_give_zero_weight_gradients(void **state) {
  (void)state;
  run(sample_of("mlp M=3x0 K=2520 H=16 N=8 activation=gelu pre=dense"));
  kiln_sample *sample = sample_of("mlp_backward M=3x0 K=2520 H=16 N=8 activation=swiglu %s", mlp_gradients);
  run(sample);
  static const char *const names[] = {"grad_weight1", "grad_weight2", "grad_bias1", "grad_bias2"};
  for (int i = 0; i < KILN_COUNT(names); i++) EXPECT(tensor_of(sample, names[i]), 0, 0);
  assert_ok(kiln_sample_verify(sample, UINT64_MAX));
}

/* A weight's gradient sums over the tokens, whose number changes from step to step. */
static void token_counts_share_a_weight_gradient_tuning(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("linear_backward M=192 K=64 H=64 grad_weight=dense");
  context->tune_mode = KILN_TUNE_TUNED;
  const kiln_artifact *first = NULL;
  int64_t sweeps = 0;
  for (int tokens = 192; tokens > 150; tokens -= 7) {
    tensor_of(sample, "x")->shape[0] = tensor_of(sample, "grad_out")->shape[0] = tokens;
    run(sample);
    if (!first) first = kiln_last_artifact(), sweeps = context->sweeps;
    assert_ptr_equal(kiln_last_artifact(), first);
  }
  assert_int_equal(context->sweeps, sweeps);
}

static void wrong_calls_are_explained(void **state) {
  (void)state;
  expect_invalid("gemm a=e4m3 b=bf16", "a is float8_e4m3fn but b is bfloat16");
  expect_invalid("gemm block_scale_a=fp32", "block scales are for fp8");
  expect_invalid("gemm activation=swiglu", "b_up goes with a gated one");
  expect_invalid("gemm b_up=dense epilogue=D=accum", "accum_up is never read");
  expect_invalid("mlp H=7 activation=geglu",
                 "geglu is gated, so the weight before it needs an even number of rows, not 7");
  expect_invalid("linear_backward activation=relu", "the gradient of relu needs pre");

  kiln_sample *apart = sample_of("gemm M=2 N=8 K=8 c=fp32 out=fp32 accumulates=1");
  assert_int_equal(kiln_run(context, &apart->call.args.header, NULL), KILN_INVALID);
  assert_string_equal(kiln_last_error(), "gemm: under accumulates, out must be c");

  kiln_sample *sample = sample_of("gemm M=2 N=8 K=300 a=e4m3 block_scale_a=fp32");
  tensor_of(sample, "block_scale_a")->shape[1] = 2;
  assert_int_equal(kiln_run(context, &sample->call.args.header, NULL), KILN_INVALID);
  assert_string_equal(kiln_last_error(), "gemm: block_scale_a is 2 x 2; KB must be 3");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_A_GPU(each_option_takes_its_fast_path),
      ON_EVERY_TIER(each_scale_covers_its_own_elements),
      ON_A_GPU(under_split_k_the_epilogue_runs_once),
      ON_EVERY_TIER(quantize_fills_the_range),
      ON_A_GPU(an_mlp_is_products_alone),
      ON_A_GPU(layers_take_any_view),
      ON_THE_CPU(no_tokens_give_zero_weight_gradients),
      ON_A_GPU(no_tokens_give_zero_weight_gradients),
      ON_A_GPU(token_counts_share_a_weight_gradient_tuning),
      ON_THE_CPU(wrong_calls_are_explained),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
