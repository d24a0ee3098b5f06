/* Which family a GEMM gets on each generation of GPU. The targets are only described, so nothing is compiled. */
#include "dispatch/dispatch.h"
#include "ops/fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The call's own family must end in `suffix`; or, if it is `repacked`, its last child's. */
static void expect_choice(int arch, const char *words, kiln_precision precision, bool repacked, const char *suffix) {
  const kiln_target *gpu;
  kiln_options options;
  kiln_call call;
  kiln_choice choice;
  kiln_artifact *artifact;
  kiln_chooser chooser = {context, .mode = KILN_TUNE_STATIC};
  kiln_recipe recipe = recipe_of(words);
  kiln_options_init(&options, sizeof options);
  options.precision = precision;
  assert_ok(kiln_target_named(kiln_arch_name(arch).text, &gpu));
  assert_ok(kiln_recipe_bind(&recipe, 0, &options, gpu, &call));
  assert_ok(kiln_choose(&chooser, &call, &choice));
  assert_ok(kiln_discover(&chooser, choice.op, &call, &artifact));

  int children = artifact->child_count;
  const char *family = (children ? artifact->children[children - 1].op : choice.op).family->name;
  for (int i = 0; i < artifact->kernel_count; i++)
    assert_true(artifact->kernels[i].spec.shared_bytes <= gpu->shared_bytes);
  kiln_artifact_destroy(artifact);
  if (strcmp(strrchr(family, '_') + 1, suffix) != 0 || repacked != (children > 0))
    fail_msg("on sm_%d, %s gets %s, with %d children", arch, words, family, children);
}

static void each_option_gets_its_generations_tensor_cores(void **state) {
  (void)state;
  static const struct {
    const char *words;
    int oldest;
    bool repacked;
    kiln_precision precision;
  } calls[] = {
      {"gemm", 80},
      {"gemm M=1 dtype=fp16", 80},
      {"gemm B=12 M=100 N=64 K=80", 80},
      {"gemm a=transposed", 80},
      {"gemm b=dense out=transposed", 80},
      {"gemm M=768 N=768 K=16384 a=transposed b=dense c=fp32 out=c", 80},
      {"gemm N=50257 K=768 bias=fp32", 80},
      {"gemm b_up=transposed activation=swiglu bias=bf16 bias_up=bf16", 80},
      {"gemm epilogue='D = gelu(accum) + r; p = accum' operand_names=r operand0=bf16 stored_names=p stored0=bf16", 80},
      {"gemm K=1001", 80, true},
      {"gemm dtype=fp32", 80, false, KILN_PRECISION_TF32},
      {"gemm dtype=fp32 b=dense", 80, true, KILN_PRECISION_TF32},
      {"gemm dtype=fp32", 80, true, KILN_PRECISION_FP16},
      {"gemm a=e4m3 b=e5m2 scale_a=fp32 scale_b=fp32", 89},
      {"gemm a=e4m3 block_scale_a=fp32 block_scale_b=fp32", 89},
      {"gemm a=e4m3 b=dense", 89, true},
      {"gemm_ragged_m", 80},
      {"gemm_ragged_m indices=int32 b_up=transposed activation=swiglu", 80},
      {"gemm_ragged_m a=transposed", 80, true},
      {"gemm_ragged_m a=e4m3 scale_a=fp32 scale_b=fp32", 89},
      {"gemm_ragged_k a=transposed b=dense", 80},
      {"gemm_ragged_k a=transposed b=dense indices=int64 out=transposed", 80},
  };
  static const struct {
    int arch;
    const char *family, *for_fp8;
  } gpus[] = {{80, "sm80"}, {86, "sm80"}, {89, "sm80", "sm89"}, {90, "sm90", "sm90"}, {120, "sm120", "sm120"}};
  for (int g = 0; g < KILN_COUNT(gpus); g++) {
    for (int i = 0; i < KILN_COUNT(calls); i++) {
      bool served = gpus[g].arch >= calls[i].oldest;
      const char *family = calls[i].oldest == 89 ? gpus[g].for_fp8 : gpus[g].family;
      expect_choice(gpus[g].arch, calls[i].words, calls[i].precision, served && calls[i].repacked,
                    served ? family : "general");
    }
  }
}

static void only_untried_families_reach_the_fp8_hardware_of_mma_sync(void **state) {
  (void)state;
  static const char *const gpus[] = {"sm_89", "sm_120"}, *const calls[] = {"gemm a=e4m3", "gemm_ragged_m a=e5m2"};
  for (int i = 0; i < KILN_COUNT(gpus) * KILN_COUNT(calls); i++) {
    const kiln_target *gpu;
    kiln_call call;
    kiln_candidate *candidates;
    kiln_recipe recipe = recipe_of(calls[i % KILN_COUNT(calls)]);
    int count, untried = 0;
    assert_ok(kiln_target_named(gpus[i / KILN_COUNT(calls)], &gpu));
    assert_ok(kiln_recipe_bind(&recipe, 0, NULL, gpu, &call));
    assert_ok(kiln_rank(context, &call, &candidates, &count));
    for (int c = 0; c < count && !candidates[c].declined; c++) {
      const kiln_family *family = candidates[c].op.family;
      if (family->instruction && !family->untried) fail_msg("%s accepts fp8 on %s", family->name, gpu->name);
      untried += family->untried;
    }
    free(candidates);
    assert_true(untried > 0);
  }
}

static void hopper_prefers_its_own_instruction_at_every_size(void **state) {
  (void)state;
  static const int sizes[] = {8, 72, 640, 4096, 30000};
  enum { COUNT = KILN_COUNT(sizes) };
  for (int i = 0; i < COUNT * COUNT * COUNT; i++) {
    char words[64];
    snprintf(words, sizeof words, "gemm M=%d N=%d K=%d", sizes[i % COUNT], sizes[i / COUNT % COUNT],
             sizes[i / COUNT / COUNT]);
    expect_choice(90, words, KILN_PRECISION_AUTO, false, "sm90");
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_THE_CPU(each_option_gets_its_generations_tensor_cores),
      ON_THE_CPU(only_untried_families_reach_the_fp8_hardware_of_mma_sync),
      ON_THE_CPU(hopper_prefers_its_own_instruction_at_every_size),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
