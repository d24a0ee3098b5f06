/* GEMMs over ragged groups, at the edges that made-up offsets seldom reach. */
#include "ops/fixture.h"

#include <math.h>
#include <stdio.h>

/* Every product is 1, so a result counts the terms in its sum. */
static kiln_sample *sample_of_ones(const char *words) {
  kiln_sample *sample = sample_of("%s", words);
  SET(tensor_of(sample, "a"), 1);
  SET(tensor_of(sample, "b"), 1);
  return sample;
}

static void expect_slice(kiln_sample *sample, const char *field, int64_t begin, int64_t end, double value) {
  kiln_tensor *tensor = tensor_of(sample, field);
  kiln_tensor slice = kiln_tensor_slice(*tensor, tensor->shape[0] == 1, begin, end - begin);
  EXPECT(&slice, 0, value);
}

static void groups_of_any_length_keep_to_themselves(void **state) {
  (void)state;
  static const int64_t counts[] = {162, 0, 2577, 446, 0, 83};
  static const double offsets[] = {0, 162, 162, 2739, 3185, 3185, 3268};
  kiln_sample *rows = sample_of_ones("gemm_ragged_m B=6 M=3300 N=8 K=8 out=fp32");
  kiln_sample *sums = sample_of_ones("gemm_ragged_k B=6 M=8 N=8 K=3300 a=transposed b=dense out=fp32");
  for (int group = 0; group < 6; group++) {
    kiln_tensor own = kiln_tensor_slice(*tensor_of(rows, "b"), 0, group, 1);
    SET(&own, counts[group] ? (double)group : NAN);
  }
  set_values(tensor_of(rows, "offsets"), offsets, 7);
  set_values(tensor_of(sums, "offsets"), offsets, 7);
  run(rows);
  run(sums);
  for (int group = 0; group < 6; group++) {
    if (counts[group]) expect_slice(rows, "out", (int64_t)offsets[group], (int64_t)offsets[group + 1], 8 * group);
    expect_slice(sums, "out", group, group + 1, (double)counts[group]);
  }
  expect_slice(rows, "out", 3268, 3300, 0);
}

static void nan_in_a_neighbour_has_no_effect(void **state) {
  (void)state;
  kiln_sample *sample = sample_of_ones("gemm_ragged_k B=3 M=8 N=8 K=15 a=transposed b=dense out=fp32");
  SET(tensor_of(sample, "offsets"), 0, 5, 10, 15);
  for (int64_t first = 0; first < 15; first += 10) {
    kiln_tensor a = kiln_tensor_slice(*tensor_of(sample, "a"), 2, first, 5);
    kiln_tensor b = kiln_tensor_slice(*tensor_of(sample, "b"), 1, first, 5);
    SET(&a, NAN);
    SET(&b, NAN);
  }
  run(sample);
  expect_slice(sample, "out", 1, 2, 5);
}

static void wild_offsets_and_indices_stay_inside(void **state) {
  (void)state;
  kiln_sample *rows =
      sample_of_ones("gemm_ragged_m B=4 M=6 T=3 N=8 K=8 offsets=int64 indices=int64 bias=fp32 out=fp32");
  SET(tensor_of(rows, "bias"), 0.5);
  SET(tensor_of(rows, "offsets"), 1, -7, 4, 2, 0x1p40);
  SET(tensor_of(rows, "indices"), 0, 2, -1, 3, 0x1p32, 1);
  run(rows);
  static const double expected[] = {0, 8.5, 0.5, 0.5, 0.5, 8.5};
  for (int row = 0; row < 6; row++) expect_slice(rows, "out", row, row + 1, expected[row]);
  SET(tensor_of(rows, "offsets"), 0); /* all are empty */
  run(rows);
  EXPECT(tensor_of(rows, "out"), 0, 0);

  kiln_sample *sums = sample_of_ones("gemm_ragged_k B=4 M=8 N=8 K=6 T=3 a=transposed b=dense indices=int32 out=fp32");
  SET(tensor_of(sums, "offsets"), 1, -7, 4, 2, INT32_MAX);
  SET(tensor_of(sums, "indices"), 0, 2, -1, 1, INT32_MIN, 1);
  run(sums);
  static const double terms[] = {0, 2, 0, 1};
  for (int group = 0; group < 4; group++) expect_slice(sums, "out", group, group + 1, terms[group]);
}

/* The kernel that lists the tiles goes through the offsets a warp at a time. */
static void there_may_be_many_groups(void **state) {
  (void)state;
  run_correctly("gemm_ragged_m B=70 M=150 N=8 K=8 out=fp32");
  run_correctly("gemm_ragged_k B=70 M=8 N=8 K=150 a=transposed b=dense out=fp32");
}

static void each_option_takes_its_fast_path(void **state) {
  (void)state;
  static const char rows[] = "gemm_ragged_m_sm90", sums[] = "gemm_ragged_k_sm90";
  static const char *const calls[][2] = {
      {"m indices=int32 b_up=transposed activation=swiglu bias=bf16", rows},
      {"m a=e4m3 scale_a=fp32 scale_b=fp32 indices=int64", rows},
      {"m K=67", "gemm_ragged_m_repack convert_tiled gemm_ragged_m_sm90"},
      {"k a=transposed b=dense indices=int32 out=transposed", sums},
      {"k", "gemm_ragged_k_repack convert_tiled gemm_ragged_k_sm90"},
  };
  needs_hopper();
  for (int i = 0; i < KILN_COUNT(calls); i++) {
    char words[256];
    snprintf(words, sizeof words, "gemm_ragged_%c B=2 M=48 N=64 K=128 T=20%s", calls[i][0][0], calls[i][0] + 1);
    kiln_sample *sample = sample_of("%s", words);
    run(sample);
    expect_families(calls[i][1], words);
    expect_correct(sample, words);
  }
}

static void wrong_calls_are_explained(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("gemm_ragged_m B=2 M=4 N=8 K=8");
  kiln_header *args = &sample->call.args.header;
  tensor_of(sample, "offsets")->shape[0] = 2;
  assert_int_equal(kiln_run(context, args, NULL), KILN_INVALID);
  assert_string_equal(kiln_last_error(), "gemm_ragged_m: offsets is 2; it must be B + 1, which is 3");

  kiln_sample *dense = sample_of("gemm M=4 N=8 K=8");
  ((kiln_gemm_args *)&dense->call.args)->offsets = *tensor_of(sample, "offsets");
  assert_int_equal(kiln_run(context, &dense->call.args.header, NULL), KILN_INVALID);
  assert_string_equal(kiln_last_error(), "gemm: offsets and indices are for gemm_ragged_m and gemm_ragged_k");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_EVERY_TIER(groups_of_any_length_keep_to_themselves),
      ON_EVERY_TIER(nan_in_a_neighbour_has_no_effect),
      ON_EVERY_TIER(wild_offsets_and_indices_stay_inside),
      ON_A_GPU(there_may_be_many_groups),
      ON_A_GPU(each_option_takes_its_fast_path),
      ON_THE_CPU(wrong_calls_are_explained),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
