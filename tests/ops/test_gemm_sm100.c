/* Each option of the GEMM on sm_100, by one block and by a pair. The simulator poses as two SMs unless told otherwise,
 * so that every block has several tiles, and wraps its stages and its buffers of sums. */
#define _POSIX_C_SOURCE 200809L

#include "check/pattern.h"
#include "ops/fixture.h"

#include <stdio.h>
#include <stdlib.h>

static void require_blackwell(void) {
  if (target()->arch != 100 && target()->arch != 103) skip();
}

/* Runs the best operator that accepts the call and fits the pattern. */
static void run_on(const char *pattern, const char *words, kiln_precision precision) {
  kiln_sample *sample = sample_of("%s", words);
  sample->call.options.precision = precision;
  kiln_candidate *candidates = NULL;
  int count = 0, i = 0;
  assert_ok(kiln_rank(context, &sample->call, &candidates, &count));
  assert_string_equal(candidates[0].op.family->instruction, "tcgen05");
  while (i < count && (candidates[i].declined || !kiln_operator_matches(candidates[i].op, pattern))) i++;
  if (i == count) fail_msg("nothing like '%s' accepts %s", pattern, words);
  kiln_artifact *artifact = NULL;
  assert_ok(kiln_prepare(context, candidates[i].op, &sample->call, &artifact));
  assert_ok(kiln_sample_run(sample, artifact));
  kiln_artifact_destroy(artifact);
  free(candidates);
  expect_correct(sample, words);
}

static void each_option_runs_on_a_block_and_on_a_pair(void **state) {
  (void)state;
  static const struct {
    const char *words, *knobs;
    kiln_precision precision;
  } rows[] = {
      {"gemm B=3 M=136 N=136 K=200 dtype=fp16 a=transposed b=dense bias=fp32", "tile_n=128"},
      {"gemm M=260 N=136 K=136 b=dense b_up=dense activation=swiglu", "tile_n=256"},
      {"gemm M=260 N=72 K=272 a=e4m3 b=e5m2 scale_a=fp32 scale_b=fp32", "tile_n=64"},
      {"gemm M=260 N=136 K=656 a=e4m3 out=fp32 block_scale_a=fp32 block_scale_b=fp32", "tile_n=128"},
      {"gemm M=260 N=72 K=72 dtype=fp32", "tile_n=64", KILN_PRECISION_TF32},
      {"gemm_ragged_m B=3 M=400 T=50 N=72 K=200 indices=int32 b_up=transposed activation=swiglu", "tile_n=128"},
      {"gemm_ragged_k B=3 M=136 N=72 K=700 T=50 a=transposed b=dense indices=int64 out=transposed", "swap=1"},
  };
  require_blackwell();
  for (int i = 0; i < 2 * KILN_COUNT(rows); i++) {
    char pattern[64];
    snprintf(pattern, sizeof pattern, "sm100 %s blocks=%d", rows[i / 2].knobs, 1 + i % 2);
    run_on(pattern, rows[i / 2].words, rows[i / 2].precision);
  }
}

static void other_layouts_are_repacked_for_it(void **state) {
  (void)state;
  static const char words[] = "gemm M=256 N=256 K=256 a=e4m3,transposed b=dense";
  require_blackwell();
  kiln_sample *sample = sample_of(words);
  run(sample);
  expect_families("gemm_repack convert_tiled gemm_sm100", words);
  expect_correct(sample, words);
}

int main(void) {
  setenv("KILN_SIMULATOR_GPU", "sm_100,2", 0);
  const struct CMUnitTest tests[] = {
      ON_A_GPU(each_option_runs_on_a_block_and_on_a_pair),
      ON_A_GPU(other_layouts_are_repacked_for_it),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
