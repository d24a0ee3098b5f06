/* Each generation of GPU: what is chosen for it, and a sample of the case harness on the one that is here. */
#include "support/expect.h"

#include "base/integer.h"
#include "check/case.h"
#include "registry/registry.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static kiln_context *context;
static int faults;

static void fault(const char *line, const kiln_target *target, const char *what, const char *detail) {
  print_error("%s, on %s: %s%s\n", line, target->name, what, detail);
  faults++;
}

/* A composite only makes calls, whatever its tier. */
static bool is_fallback(kiln_operator op) { return op.family->tier != KILN_TIER_TUNED && !op.family->composite; }

static void inspect(const char *line, const kiln_target *target, const kiln_artifact *artifact) {
  for (int i = -1; i < artifact->child_count; i++) {
    kiln_operator op = i < 0 ? artifact->op : artifact->children[i].op;
    if (is_fallback(op) && target->arch >= 80) fault(line, target, "it falls back on ", op.family->name);
    if (!kiln_family_runs_on(op.family, target)) fault(line, target, "it gets another GPU's ", op.family->name);
  }
  for (int i = 0; i < artifact->kernel_count; i++) {
    const kiln_kernel_spec *spec = &artifact->kernels[i].spec;
    bool has_clusters = target->arch >= 90 && target->arch < 120;
    if (spec->shared_bytes > target->shared_bytes) fault(line, target, "too much shared memory in ", spec->entry);
    if (spec->cluster > 1 && !has_clusters) fault(line, target, "clusters in ", spec->entry);
  }
}

/* Chooses, in bfloat16 and for every target, and runs nothing. */
KILN_PRINTF(2) static void choose(const char *operation, const char *format, ...) {
  static const char *const targets[] = {"sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_103", "sm_120"};
  char line[256];
  int start = snprintf(line, sizeof line, "%s ", operation);
  va_list values;
  va_start(values, format);
  vsnprintf(line + start, sizeof line - (size_t)start, format, values);
  va_end(values);
  kiln_problem problem = {0};
  if (kiln_problem_parse_line(&problem, kiln_operation_named(operation), line + start) != KILN_OK ||
      kiln_problem_furnish(&problem, 0, true) != KILN_OK)
    fail_msg("%s: %s", line, kiln_last_error());
  for (int i = 0; i < KILN_COUNT(targets); i++) {
    const kiln_target *target = NULL;
    kiln_call call;
    kiln_choice choice;
    kiln_artifact *artifact = NULL;
    assert_ok(kiln_target_named(targets[i], &target));
    if (kiln_problem_bind(&problem, 0, target, &call) == KILN_OK &&
        kiln_resolve(&(kiln_chooser){context, .mode = KILN_TUNE_STATIC}, &call, &choice, &artifact) == KILN_OK)
      inspect(line, target, artifact);
    else
      fault(line, target, "", kiln_last_error());
    kiln_artifact_destroy(artifact);
  }
  kiln_problem_release(&problem);
}

static int start_counting(void **state) {
  (void)state;
  return faults = 0;
}

static void every_operations_typical_call_is_tuned_from_sm_80(void **state) {
  (void)state;
  for (int i = 0; i < context->catalog->operation_count; i++)
    if (!context->catalog->operations[i]->make_handle) choose(context->catalog->operations[i]->name, "dtype=bf16");
  assert_int_equal(faults, 0);
}

static void rows_are_tuned_from_sm_80(void **state) {
  (void)state;
  static const int widths[] = {768, 1024, 3584, 4096, 32768, 50257, 131072, 262144};
  static const char *const calls[][2] = {{"rmsnorm", "weight=bf16 rstd=fp32 N"},
                                         {"layernorm", "weight=bf16 bias=bf16 rstd=fp32 mean=fp32 N"},
                                         {"rmsnorm_backward", "weight=bf16 grad_weight=bf16 N"},
                                         {"layernorm_backward", "weight=bf16 grad_weight=bf16 grad_bias=bf16 N"},
                                         {"softmax", "N"},
                                         {"softmax_backward", "N"},
                                         {"cross_entropy", "loss=fp32 lse=fp32 V"},
                                         {"cross_entropy_backward", "V"}};
  for (int c = 0; c < KILN_COUNT(calls); c++)
    for (int w = 0; w < KILN_COUNT(widths); w++) {
      const int rows[] = {1, 64, (1 << 27) / widths[w]};
      for (int r = 0; r < KILN_COUNT(rows); r++) choose(calls[c][0], "%s=%d M=%d", calls[c][1], widths[w], rows[r]);
    }
  assert_int_equal(faults, 0);
}

static void products_are_tuned_from_sm_80(void **state) {
  (void)state;
  static const int shapes[][3] = {{8192, 8192, 8192}, {4096, 4096, 4096},  {2048, 2048, 2048},  {1024, 1024, 1024},
                                  {8192, 6144, 4096}, {8192, 28672, 4096}, {8192, 4096, 14336}, {8192, 2304, 768},
                                  {256, 4096, 4096},  {16, 4096, 4096},    {16, 28672, 4096},   {1, 4096, 14336},
                                  {8192, 50257, 768}, {1000, 1000, 1000}};
  for (int i = 0; i < KILN_COUNT(shapes); i++) {
    choose("linear", "M=%d H=%d K=%d", shapes[i][0], shapes[i][1], shapes[i][2]);
    choose("linear_backward", "M=%d H=%d K=%d grad_x=bf16 grad_weight=bf16", shapes[i][0], shapes[i][1], shapes[i][2]);
  }
  choose("gemm_ragged_m", "B=8 M=16384 N=14336 K=4096 b=transposed");
  choose("gemm_ragged_m", "B=128 M=65536 N=1536 K=2048 b=transposed");
  choose("gemm_ragged_k", "B=128 K=65536 M=1536 N=2048 a=transposed");
  choose("linear_cross_entropy", "M=16384 K=2048 V=128256 loss=fp32 sum_grad_x=bf16 sum_grad_weight=bf16");
  static const char moe[] = "T=8192 D=2048 H=1536 E=128 activation=swiglu";
  choose("moe", "%s top_k=8 pre=bf16", moe);
  choose("moe_backward", "%s grad_x=bf16 grad_router_logits=bf16 grad_gate_up_weight=bf16 grad_down_weight=bf16", moe);
  assert_int_equal(faults, 0);
}

static void attention_is_tuned_from_sm_80(void **state) {
  (void)state;
  static const char *const shapes[] = {
      "B=4 H=32 G=32 S=8192 T=8192 D=128", "B=4 H=32 G=32 S=8192 T=8192 D=128 causal=1",
      "B=16 H=16 G=16 S=2048 T=2048 D=128 causal=1", "B=16 H=32 G=32 S=2048 T=2048 D=64 causal=1",
      "B=4 H=32 G=8 S=4096 T=4096 D=64 causal=1"};
  for (int i = 0; i < KILN_COUNT(shapes); i++) {
    choose("attention", "%s", shapes[i]);
    choose("attention_backward", "%s", shapes[i]);
  }
  choose("attention_decode", "B=64 P=64 T=4096");
  choose("attention_decode", "B=1 P=1 T=32768");
  assert_int_equal(faults, 0);
}

static void transformers_are_tuned_from_sm_80(void **state) {
  (void)state;
  static const int stacks[][4] = {{64, 128, 128, 4},  {1, 128, 128, 4},      {4, 128, 128, 4},   {16, 128, 128, 4},
                                  {128, 128, 128, 4}, {10000, 128, 128, 4},  {64, 128, 32, 4},   {64, 128, 1024, 4},
                                  {64, 128, 128, 1},  {64, 128, 128, 2},     {64, 128, 128, 16}, {64, 32, 128, 4},
                                  {64, 1024, 128, 4}, {32, 100000, 1024, 16}};
  for (int i = 0; i < KILN_COUNT(stacks); i++)
    choose("transformer", "B=%d S=%d D=%d H=%d F=%d layers=1 causal=1 x=bf16 precision=fp16", stacks[i][0],
           stacks[i][1], stacks[i][2], stacks[i][3], stacks[i][2]);
  choose("transformer", "B=64 S=128 D=384 H=12 F=1536 V=30522 P=512 layers=1 ids=int64 mask=bool pooled=bf16 out=bf16");
  assert_int_equal(faults, 0);
}

/* One case of each tuned family that is built on this generation's instructions, and of one in a few of the others. */
static void a_sample_of_the_harness_passes_here(void **state) {
  (void)state;
  enum { ONE_IN = 8, MIXED_SIZES = 3 };
  const kiln_target *gpu = NULL;
  if (kiln_target_of_device(0, &gpu) != KILN_OK) skip();
  int turn = gpu->arch / 2, cases = 0;
  for (int i = 0; i < context->catalog->family_count; i++) {
    const kiln_family *family = context->catalog->families[i];
    if (family->tier != KILN_TIER_TUNED || !kiln_family_runs_on(family, gpu) || family->operation->make_handle)
      continue;
    if (++turn % ONE_IN && !(family->instruction && family->min_arch)) continue;
    kiln_case test;
    kiln_operator op = kiln_family_operator(family, turn % kiln_family_operator_count(family));
    for (int other = 0; kiln_case_invent(op, 0, (uint64_t)gpu->arch, MIXED_SIZES, &test) != KILN_OK; other++) {
      if (other == kiln_family_operator_count(family)) fail_msg("%s accepts no call", family->name);
      op = kiln_family_operator(family, other);
    }
    cases++;
    if (kiln_case_run(context, &test, NULL) == KILN_OK) continue;
    kiln_text command = {0};
    kiln_case_describe(&test, &command);
    fault(kiln_text_get(&command), gpu, "", kiln_last_error());
    free(command.data);
  }
  assert_true(cases > 0 && faults == 0);
}

int main(int argc, char **argv) {
  const struct CMUnitTest choices[] = {
      cmocka_unit_test_setup(every_operations_typical_call_is_tuned_from_sm_80, start_counting),
      cmocka_unit_test_setup(rows_are_tuned_from_sm_80, start_counting),
      cmocka_unit_test_setup(products_are_tuned_from_sm_80, start_counting),
      cmocka_unit_test_setup(attention_is_tuned_from_sm_80, start_counting),
      cmocka_unit_test_setup(transformers_are_tuned_from_sm_80, start_counting),
  };
  const struct CMUnitTest sample[] = {cmocka_unit_test(a_sample_of_the_harness_passes_here)};
  if (kiln_context_create(NULL, &context) != KILN_OK) return 1;
  bool samples = argc == 2 && strcmp(argv[1], "sample") == 0;
  int failed = samples ? cmocka_run_group_tests(sample, NULL, NULL) : cmocka_run_group_tests(choices, NULL, NULL);
  kiln_context_destroy(context);
  return failed;
}
