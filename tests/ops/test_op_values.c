/* Results that are known without any reference, for ordinary inputs and for those that tend to break kernels. */
#include "ops/fixture.h"

#include <math.h>
#include <string.h>

static void add_rounds_floats_and_wraps_integers(void **state) {
  (void)state;
  kiln_sample *floats = sample_of("add N=64 dtype=bf16");
  SET(tensor_of(floats, "a"), 1.5, 256, 258, INFINITY);
  SET(tensor_of(floats, "b"), -4, 1, 1, -INFINITY);
  run(floats);
  EXPECT(tensor_of(floats, "out"), 0, -2.5, 256, 260, NAN);

  kiln_sample *integers = sample_of("add N=64 dtype=int32");
  SET(tensor_of(integers, "a"), INT32_MAX, INT32_MIN, 16777217, -3);
  SET(tensor_of(integers, "b"), 1, -1, 2, 3);
  run(integers);
  EXPECT(tensor_of(integers, "out"), 0, INT32_MIN, INT32_MAX, 16777219, 0);
}

static void convert_rounds_ties_to_even_and_keeps_the_extremes(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("convert N=64 x=fp32 out=fp16");
  SET(tensor_of(sample, "x"), 2049, 2051, 65519, 65520, 0x1p-24, 0x1p-25, NAN, -INFINITY);
  run(sample);
  EXPECT(tensor_of(sample, "out"), 0, 2048, 2052, 65504, INFINITY, 0x1p-24, 0, NAN, -INFINITY);
}

static void embedding_adds_a_position_to_each_token(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("embedding B=2 S=2 V=3 P=2 D=2 position_weight=bf16");
  SET(tensor_of(sample, "ids"), 2, 0, 1, 1);
  SET(tensor_of(sample, "weight"), 1, 2, 3, 4, 5, 6);
  SET(tensor_of(sample, "position_weight"), 10, 20, 30, 40);
  run(sample);
  EXPECT(tensor_of(sample, "out"), 0, 15, 26, 31, 42, 13, 24, 33, 44);
}

static void an_id_outside_the_table_is_refused_or_spoils_only_its_row(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("embedding B=1 S=4 V=8 D=1 ids=int64");
  SET(tensor_of(sample, "ids"), 8, -1, 4294967297, 7);
  SET(tensor_of(sample, "weight"), 0, 1, 2, 3, 4, 5, 6, 7);
  if (device == KILN_CPU) {
    assert_fails(kiln_run(context, &sample->call.args.header, NULL), KILN_INVALID, "8");
  } else {
    run(sample);
    EXPECT(tensor_of(sample, "out"), 0, NAN, NAN, NAN, 7);
  }
}

static void layernorm_adds_normalises_scales_and_shifts(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("layernorm M=3 N=64 dtype=fp32 weight=fp32 bias=fp32 residual=fp32 sum=fp32 eps=7");
  SET(tensor_of(sample, "x"), 1, 5);
  SET(tensor_of(sample, "residual"), 1, 3);
  SET(tensor_of(sample, "weight"), 2, 4);
  SET(tensor_of(sample, "bias"), 10, 20);
  run(sample);
  EXPECT(tensor_of(sample, "sum"), 0, 2, 8);
  EXPECT(tensor_of(sample, "out"), 1e-5, 10 - 2 * 0.75, 20 + 4 * 0.75);
}

/* The variance as a difference of two means of squares would be off by about a quarter. */
static void layernorm_survives_a_large_mean(void **state) {
  (void)state;
  enum { ELEMENTS = 4 * 1024 };
  kiln_sample *centred = sample_of("layernorm M=4 N=1024 dtype=fp32");
  kiln_sample *shifted = sample_of("layernorm M=4 N=1024 dtype=fp32");
  const double *normal = values_of(tensor_of(centred, "x"));
  static double values[ELEMENTS];
  for (int i = 0; i < ELEMENTS; i++) values[i] = (float)(2000 + normal[i]);
  set_values(tensor_of(shifted, "x"), values, ELEMENTS);
  for (int i = 0; i < ELEMENTS; i++) values[i] -= 2000;
  set_values(tensor_of(centred, "x"), values, ELEMENTS);
  run(centred);
  run(shifted);
  expect_alike(tensor_of(shifted, "out"), tensor_of(centred, "out"), 4 * 0x1p-13); /* the spacing of floats at 2000 */
}

/* The square of 300 is beyond float16. */
static void a_constant_row_gives_the_bias(void **state) {
  (void)state;
  const int widths[] = {1, 768, 1023};
  for (int i = 0; i < KILN_COUNT(widths); i++) {
    kiln_sample *sample = sample_of("layernorm M=3 N=%d dtype=fp16 weight=fp16 bias=fp16", widths[i]);
    SET(tensor_of(sample, "x"), 300);
    run(sample);
    expect_alike(tensor_of(sample, "out"), tensor_of(sample, "bias"), 0);
  }
}

static void a_masked_row_is_zero_whatever_it_holds(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("layernorm M=2 N=64 dtype=fp32 bias=fp32 mask=bool eps=0");
  kiln_tensor *x = tensor_of(sample, "x"), *out = tensor_of(sample, "out");
  kiln_tensor spoiled = kiln_tensor_slice(*x, 0, 0, 1);
  SET(x, -2, 2);
  SET(&spoiled, NAN, INFINITY);
  SET(tensor_of(sample, "bias"), 5);
  SET(tensor_of(sample, "mask"), 0, 1);
  run(sample);
  kiln_tensor masked = kiln_tensor_slice(*out, 0, 0, 1), kept = kiln_tensor_slice(*out, 0, 1, 1);
  EXPECT(&masked, 0, 0);
  EXPECT(&kept, 1e-5, 4, 6);
}

static void gemm_multiplies(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("gemm M=2 N=2 K=3 a=padded b=padded,transposed out=fp32,padded");
  SET(tensor_of(sample, "a"), 1, 2, 3, 4, 5, 6);
  SET(tensor_of(sample, "b"), 7, 8, 9, 10, 11, 12);
  run(sample);
  EXPECT(tensor_of(sample, "out"), 0, 58, 64, 139, 154);
}

/* Here alpha * a @ b + bias is -1 and 2 by turns, and beta * c is 3. The sum is long enough to be split. */
static void the_epilogue_runs_once_and_in_order(void **state) {
  (void)state;
  static const struct {
    const char *name;
    double of_minus_one, of_two;
  } activations[] = {{"relu", 0, 2},
                     {"relu_sq", 0, 4},
                     {"silu", -0.2689414214, 1.7615941560},
                     {"gelu", -0.1586552539, 1.9544997361},
                     {"gelu_tanh", -0.1588080094, 1.9545976941}};
  for (int i = 0; i < KILN_COUNT(activations); i++) {
    kiln_sample *sample = sample_of("gemm M=2 N=8 K=2048 bias=fp32 c=fp32 out=fp32 alpha=0.25 beta=0.5 activation=%s",
                                    activations[i].name);
    SET(tensor_of(sample, "a"), 0x1p-9);
    SET(tensor_of(sample, "b"), 1);
    SET(tensor_of(sample, "bias"), -2, 1);
    SET(tensor_of(sample, "c"), 6);
    run(sample);
    EXPECT(tensor_of(sample, "out"), 2e-6, activations[i].of_minus_one + 3, activations[i].of_two + 3);
  }
}

static void with_beta_zero_c_is_not_read(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("gemm M=5 N=16 K=8 c=bf16");
  ((kiln_gemm_args *)&sample->call.args)->beta = 0;
  SET(tensor_of(sample, "a"), 1);
  SET(tensor_of(sample, "b"), 2);
  SET(tensor_of(sample, "c"), NAN);
  run(sample);
  EXPECT(tensor_of(sample, "out"), 0, 16);
}

static void a_first_call_in_place_adds_exactly_once(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("gemm M=5 N=16 K=8 c=bf16 out=c");
  SET(tensor_of(sample, "a"), 1);
  SET(tensor_of(sample, "b"), 2);
  SET(tensor_of(sample, "c"), 1);
  run(sample);
  EXPECT(tensor_of(sample, "c"), 0, 17);
}

static kiln_tensor tokens(const kiln_tensor *tensor, int64_t first, int64_t count) {
  return kiln_tensor_slice(*tensor, 1, first, count);
}

static void set_tokens(const kiln_tensor *tensor, int64_t first, int64_t count, double value) {
  kiln_tensor part = tokens(tensor, first, count);
  SET(&part, value);
}

static void expect_token(const kiln_tensor *tensor, int64_t index, double value) {
  kiln_tensor part = tokens(tensor, index, 1);
  EXPECT(&part, fabs(value) * 0x1p-10, value);
}

/* The scores are 0, 1 and 2, by the default scale of 1/8, and the last query lines up with the last key. */
static void causal_attention_weighs_the_keys_it_can_see(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("attention B=1 S=4 T=3 H=2 G=1 D=64 dtype=fp16 lse=fp32 causal=1");
  SET(tensor_of(sample, "q"), 0.125);
  for (int key = 0; key < 3; key++) {
    set_tokens(tensor_of(sample, "k"), key, 1, key);
    set_tokens(tensor_of(sample, "v"), key, 1, 1 << key);
  }
  run(sample);
  const double e = exp(1), sums[] = {1, 1 + e, 1 + e + e * e};
  expect_token(tensor_of(sample, "out"), 0, 0);
  expect_token(tensor_of(sample, "out"), 1, 1);
  expect_token(tensor_of(sample, "out"), 2, (1 + 2 * e) / sums[1]);
  expect_token(tensor_of(sample, "out"), 3, (1 + 2 * e + 4 * e * e) / sums[2]);
  EXPECT(tensor_of(sample, "lse"), 1e-5, -INFINITY, 0, log(sums[1]), log(sums[2]));
}

static void a_query_that_sees_no_key_gets_zero(void **state) {
  (void)state;
  const int key_counts[] = {0, 1, 300};
  for (int i = 0; i < KILN_COUNT(key_counts); i++) {
    kiln_sample *sample = sample_of("attention B=1 S=70 T=%d H=1 G=1 D=64 mask=bool lse=fp32", key_counts[i]);
    if (key_counts[i]) SET(tensor_of(sample, "mask"), 0);
    run(sample);
    EXPECT(tensor_of(sample, "out"), 0, 0);
    EXPECT(tensor_of(sample, "lse"), 0, -INFINITY);
  }
}

/* Whole tiles of masked keys come first, so the running maximum starts at minus infinity. */
static void masked_keys_have_no_effect_even_with_nan_scores(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("attention B=1 S=5 T=400 H=1 G=1 D=64 mask=bool");
  set_tokens(tensor_of(sample, "mask"), 0, 399, 0);
  set_tokens(tensor_of(sample, "mask"), 399, 1, 1);
  set_tokens(tensor_of(sample, "k"), 0, 399, NAN);
  run(sample);
  kiln_tensor last = tokens(tensor_of(sample, "v"), 399, 1);
  expect_alike(tensor_of(sample, "out"), &last, 0);
}

static void nan_in_unused_cache_slots_has_no_effect(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("attention B=2 S=3 T=200 H=2 G=2 D=64");
  kiln_tensor *k = tensor_of(sample, "k"), *v = tensor_of(sample, "v");
  set_tokens(v, 0, 37, 3);
  set_tokens(k, 37, 163, NAN);
  set_tokens(v, 37, 163, NAN);
  *k = tokens(k, 0, 37), *v = tokens(v, 0, 37);
  run(sample);
  EXPECT(tensor_of(sample, "out"), 0x1p-6, 3);
}

static void large_scores_do_not_overflow(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("attention B=1 S=2 T=200 H=1 G=1 D=64 dtype=fp16");
  SET(tensor_of(sample, "q"), 100);
  SET(tensor_of(sample, "k"), -100);
  set_tokens(tensor_of(sample, "k"), 150, 1, 100);
  run(sample);
  kiln_tensor winner = tokens(tensor_of(sample, "v"), 150, 1);
  expect_alike(tensor_of(sample, "out"), &winner, 0x1p-8);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_EVERY_TIER(add_rounds_floats_and_wraps_integers),
      ON_EVERY_TIER(convert_rounds_ties_to_even_and_keeps_the_extremes),
      ON_EVERY_TIER(embedding_adds_a_position_to_each_token),
      ON_EVERY_TIER(an_id_outside_the_table_is_refused_or_spoils_only_its_row),
      ON_EVERY_TIER(layernorm_adds_normalises_scales_and_shifts),
      ON_EVERY_TIER(layernorm_survives_a_large_mean),
      ON_EVERY_TIER(a_constant_row_gives_the_bias),
      ON_EVERY_TIER(a_masked_row_is_zero_whatever_it_holds),
      ON_EVERY_TIER(gemm_multiplies),
      ON_EVERY_TIER(the_epilogue_runs_once_and_in_order),
      ON_EVERY_TIER(with_beta_zero_c_is_not_read),
      ON_EVERY_TIER(a_first_call_in_place_adds_exactly_once),
      ON_EVERY_TIER(causal_attention_weighs_the_keys_it_can_see),
      ON_EVERY_TIER(a_query_that_sees_no_key_gets_zero),
      ON_EVERY_TIER(masked_keys_have_no_effect_even_with_nan_scores),
      ON_EVERY_TIER(nan_in_unused_cache_slots_has_no_effect),
      ON_EVERY_TIER(large_scores_do_not_overflow),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
