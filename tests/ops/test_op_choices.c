/* Which family a call gets. A fast path that is missed still gives right answers, so no other test would notice. */
#include "ops/fixture.h"

#include <stdio.h>
#include <string.h>

static const char *family_of(kiln_sample *sample) {
  run(sample);
  return kiln_last_artifact()->op.family->name;
}

static void expect_family(const char *family, const char *call, const char *change) {
  const char *found = family_of(sample_of("%s %s", call, change));
  if (strcmp(found, family) != 0) fail_msg("%s %s ran on %s, not %s", call, change, found, family);
}

static void expect_family_for_each(const char *family, const char *call, const char *const *changes) {
  for (; *changes; changes++) expect_family(family, call, *changes);
}

#define EXPECT_FAMILY(family, call, ...) expect_family_for_each(family, call, (const char *const[]){__VA_ARGS__, NULL})

static bool has_child(const char *family) {
  const kiln_artifact *artifact = kiln_last_artifact();
  for (int i = 0; i < artifact->child_count; i++)
    if (strcmp(artifact->children[i].op.family->name, family) == 0) return true;
  return false;
}

static const char gemm[] = "gemm M=8 N=64 K=64", attention[] = "attention B=1 S=8 T=8 H=2 G=2 D=64";

static void tensors_on_the_cpu_stay_there(void **state) {
  (void)state;
  expect_family("add_cpu", "add N=64", "");
  expect_family("convert_cpu", "convert N=64", "");
  expect_family("embedding_cpu", "embedding B=1 S=2 V=4 D=8", "");
  expect_family("layernorm_cpu", "layernorm M=2 N=64", "");
  expect_family("gemm_cpu", gemm, "");
  expect_family("attention_cpu", attention, "");
}

static void streaming_operations_are_vectorised(void **state) {
  (void)state;
  EXPECT_FAMILY("add_vector", "add N=4099", "dtype=fp32", "dtype=fp16", "dtype=bf16", "dtype=int32", "out=a");
  EXPECT_FAMILY("add_general", "add N=4099", "a=strided");
  EXPECT_FAMILY("convert_vector", "convert N=4096", "x=fp32 out=fp16");
  EXPECT_FAMILY("embedding_vector", "embedding B=1 S=2 V=4 D=8", "");
  EXPECT_FAMILY("pool_vector", "pool B=2 S=3 D=8", "");
  EXPECT_FAMILY("layernorm_vector", "layernorm M=3 N=768 weight=bf16 bias=bf16", "", "residual=bf16 sum=bf16",
                "residual=fp32 sum=residual weight=fp32 bias=fp32", "dtype=fp32", "mask=bool", "N=32");
  EXPECT_FAMILY("layernorm_vector", "layernorm M=3 N=1023", "", "x=transposed");
}

static void expect_correct_on(const char *family, const char *call, const char *change) {
  char words[128];
  snprintf(words, sizeof words, "%s %s", call, change);
  kiln_sample *sample = sample_of("%s", words);
  assert_string_equal(family_of(sample), family);
  expect_correct(sample, words);
}

static void rotary_narrows_its_vectors_to_fit(void **state) {
  (void)state;
  static const char *const changes[] = {"D=80 F=10",
                                        "D=80 F=20",
                                        "D=96 F=12",
                                        "D=72 F=36",
                                        "D=22 F=6 interleaved=1",
                                        "D=80 F=5 H=11",
                                        "D=33 F=16 interleaved=1 H=9",
                                        "D=64 F=32 cos=misaligned"};
  for (int i = 0; i < KILN_COUNT(changes); i++) {
    expect_correct_on("rotary_vector", "rotary B=2 S=3 H=3 P=4 dtype=bf16", changes[i]);
    expect_correct_on("rotary_backward_vector", "rotary_backward B=2 S=3 H=3 P=4 dtype=bf16", changes[i]);
  }
  expect_correct_on("rotary_vector", "rotary B=2 S=3 H=3 P=4 dtype=bf16", "D=64 F=32 x=misaligned out=x");
}

static void quantize_narrows_its_vectors_to_fit(void **state) {
  (void)state;
  static const char *const changes[] = {"granularity=tensor", "granularity=row", "granularity=1x128",
                                        "granularity=128x128"};
  for (int i = 0; i < KILN_COUNT(changes); i++) {
    expect_correct_on("quantize_vector", "quantize M=19 K=1000", changes[i]);
    expect_correct_on("quantize_vector", "quantize M=19 K=1004", changes[i]);
  }
  EXPECT_FAMILY("quantize_general", "quantize M=3", "K=1002", "K=1000 x=misaligned");
}

static void gemm_uses_tensor_cores_with_each_epilogue(void **state) {
  (void)state;
  needs_hopper();
  EXPECT_FAMILY("gemm_sm90", gemm, "", "dtype=fp16", "bias=bf16 activation=gelu", "bias=fp32 activation=gelu_tanh",
                "activation=relu", "c=bf16", "c=fp32 out=c", "B=2");
}

static void attention_uses_tensor_cores_with_each_mask_and_head_size(void **state) {
  (void)state;
  needs_hopper();
  EXPECT_FAMILY("attention_sm90", attention, "", "dtype=fp16 causal=1", "mask=bool", "mask=bool causal=1 G=1 lse=fp32",
                "D=8", "D=32", "D=80", "D=128", "D=256");
}

static void each_option_of_attention_uses_tensor_cores_in_both_passes(void **state) {
  (void)state;
  needs_hopper();
  static const char *const options[] = {
      "causal=1",        "dtype=fp16 G=1",         "T=96",       "D=8",       "D=96",
      "D=256",           "window_left=16",         "softcap=30", "mask=bool", "score_mask=bool",
      "score_mask=bf16", "N=3 cu_seqlens_q=int32", NULL};
  expect_family_for_each("attention_sm90", "attention B=1 S=80 T=80 H=2 G=2 D=64", options);
  expect_family_for_each("attention_backward_sm90", "attention_backward B=1 S=80 T=80 H=2 G=2 D=64", options);

  kiln_sample *free_order = sample_of("attention_backward B=1 S=80 H=2 D=64");
  free_order->call.options.determinism = KILN_FREE;
  assert_string_equal(family_of(free_order), "attention_backward_sm90");
}

static void decoding_uses_tensor_cores_with_each_kind_of_cache(void **state) {
  (void)state;
  needs_hopper();
  EXPECT_FAMILY("attention_decode_sm90", "attention_decode B=2 S=1 P=2 T=128 H=4 G=2 D=64", "",
                "S=3 k_new=dense v_new=dense", "P=16 T=16 W=8 page_table=int32", "window_left=16 softcap=30");
}

static void float32_is_rounded_only_when_the_caller_allows_it(void **state) {
  (void)state;
  needs_hopper();
  static const struct {
    const char *call, *exact, *fast;
  } rows[] = {{gemm, "gemm_fp32", "gemm_sm90"}, {attention, "attention_general", "attention_sm90"}};
  for (int i = 0; i < KILN_COUNT(rows); i++) {
    kiln_sample *sample = sample_of("%s dtype=fp32", rows[i].call);
    kiln_options *options = &sample->call.options;
    assert_string_equal(family_of(sample), rows[i].exact);

    options->precision = KILN_PRECISION_IEEE;
    assert_string_equal(family_of(sample), rows[i].exact);

    for (options->precision = KILN_PRECISION_FP16; options->precision <= KILN_PRECISION_BF16; options->precision++) {
      run(sample);
      assert_true(has_child(rows[i].fast));
    }
  }
}

static void many_token_counts_need_few_kernels(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("gemm M=1200 N=64 K=64");
  kiln_tensor *a = tensor_of(sample, "a"), *out = tensor_of(sample, "out");
  for (int tokens = 1000; tokens < 1200; tokens++) {
    uint64_t bytes = 0;
    a->shape[a->rank - 2] = out->shape[out->rank - 2] = tokens;
    assert_ok(kiln_workspace_size(context, &sample->call.args.header, NULL, &bytes));
  }
  int artifacts = 0;
  for (size_t i = 0; i < context->plans.capacity; i++)
    for (const kiln_plan *plan = context->plans.slots[i].value; plan; plan = plan->next) artifacts++;
  assert_in_range(artifacts, 1, 3);
  assert_true(kiln_kernel_cache_compiles(context->kernels) <= 3);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_THE_CPU(tensors_on_the_cpu_stay_there),
      ON_A_GPU(streaming_operations_are_vectorised),
      ON_A_GPU(rotary_narrows_its_vectors_to_fit),
      ON_A_GPU(quantize_narrows_its_vectors_to_fit),
      ON_A_GPU(gemm_uses_tensor_cores_with_each_epilogue),
      ON_A_GPU(attention_uses_tensor_cores_with_each_mask_and_head_size),
      ON_A_GPU(each_option_of_attention_uses_tensor_cores_in_both_passes),
      ON_A_GPU(decoding_uses_tensor_cores_with_each_kind_of_cache),
      ON_A_GPU(float32_is_rounded_only_when_the_caller_allows_it),
      ON_A_GPU(many_token_counts_need_few_kernels),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
