/* Mixtures of experts on a GPU: against the CPU under awkward routing, and through a training loop. */
#include "dispatch/store.h"

#include "device/driver.h"
#include "measure/tolerance.h"

#include <stdio.h>

#define SIZES "D=64 E=6 H=128"
#define EXPERT_GRADIENTS "grad_x=dense grad_gate_up_weight=dense grad_down_weight=dense"

enum { STEPS = 200, MOST_TOKENS = 40, WORKSPACE_BYTES = 1 << 20, CAPTURE_GLOBAL = 0 };

static void expect_tuned_steps(void) {
  const kiln_artifact *artifact = kiln_last_artifact();
  assert_true(artifact->child_count > 0);
  for (int i = 0; i < artifact->child_count; i++) {
    const kiln_family *family = artifact->children[i].op.family;
    if (family->tier != KILN_TIER_TUNED && !family->operation->stepwise) fail_msg("%s ran", family->name);
  }
}

/* Runs a call on the CPU and on the GPU, with these values in one input. Every output starts as NaN. */
static void expect_as_on_the_cpu(const char *words, const char *field, const double *values, int count) {
  kiln_sample *samples[2];
  for (int i = 0; i < 2; i++) {
    device = i ? 0 : KILN_CPU;
    samples[i] = sample_of("%s", words);
    set_values(tensor_of(samples[i], field), values, count);
    run_in(samples[i], KILN_TUNE_STATIC);
  }
  if (target()->arch >= 80) expect_tuned_steps();
  assert_ok(kiln_sample_verify(samples[1], 0));
  const kiln_operation *operation = samples[0]->call.operation;
  for (const kiln_field *own = operation->fields; own < operation->fields + operation->field_count; own++) {
    if (own->type != KILN_FIELD_OUTPUT || !kiln_tensor_present(tensor_of(samples[0], own->name))) continue;
    const kiln_tensor *expected = tensor_of(samples[0], own->name);
    double largest = kiln_magnitude_of(values_of(expected), kiln_tensor_elements(expected)).largest;
    expect_alike(tensor_of(samples[1], own->name), expected, 0x1p-7 * largest); /* bfloat16's last place */
  }
}

#define EXPECT_AS_ON_THE_CPU(words, field, ...) expect_as_on_the_cpu(words, field, VALUES(__VA_ARGS__))

static void expect_groups(int rows, const double counts[6]) {
  static const char *const calls[] = {"group_gemm", "group_gemm_backward grad_x=dense grad_weights=dense"};
  for (int i = 0; i < KILN_COUNT(calls); i++) {
    char words[128];
    snprintf(words, sizeof words, "%s R=%d " SIZES " counts=int64", calls[i], rows);
    expect_as_on_the_cpu(words, "counts", counts, 6);
  }
}

static void groups_may_be_uneven_empty_or_under_a_tile(void **state) {
  (void)state;
  expect_groups(3268, (double[]){162, 0, 2577, 446, 0, 83});
  expect_groups(3268, (double[]){0, 0, 0, 0, 0, 0});
  expect_groups(3268, (double[]){1, 7, 0, 3, 2, 5});
}

static void bad_counts_ids_and_offsets_are_harmless(void **state) {
  (void)state;
  expect_groups(3268, (double[]){4, -9, 20, 0x1p40, 5, 0x1p62});
  EXPECT_AS_ON_THE_CPU("moe_experts T=30 K=2 " SIZES " expert_ids=int64 expert_weights=fp32 pre=dense", "expert_ids", 0,
                       -1, 6, 0x1p32, 5, 5, -0x1p62, 2, 3);
  const char *backward = "moe_experts_backward T=30 K=2 " SIZES " grad_expert_weights=fp32 " EXPERT_GRADIENTS;
  EXPECT_AS_ON_THE_CPU(backward, "rows", 0, -1, 60, INT32_MAX, 5, 5, INT32_MIN, 59);
  const char *up = "moe_up_proj_act R=60 T=30 " SIZES " token_indices=int32 preact=dense gate_up_bias=dense";
  const char *down =
      "moe_down_proj_dact R=60 T=30 " SIZES " token_indices=int32 router_weights=fp32 grad_router_weights=fp32";
  const char *calls[] = {up, down, backward};
  for (int i = 0; i < KILN_COUNT(calls); i++) {
    EXPECT_AS_ON_THE_CPU(calls[i], "expert_offsets", -7, 20, 10, INT32_MIN, 45, INT32_MAX, 50);
    EXPECT_AS_ON_THE_CPU(calls[i], "token_indices", 3, -1, 30, 29, INT32_MAX, INT32_MIN, 0);
  }
}

/* ---- A training loop ---- */

/* The call for a run of its tokens. Sizing its workspace chooses, measures and compiles as running it would, and spares
 * the simulator the launches. */
static void take_step(const kiln_sample *sample, int64_t first, int64_t tokens, const kiln_options *options,
                      bool launch) {
  kiln_call call = sample->call;
  const kiln_operation *operation = call.operation;
  for (const kiln_field *field = operation->fields; field < operation->fields + operation->field_count; field++) {
    kiln_tensor *tensor = kiln_member(&call.args.header, field->offset);
    if (!kiln_field_is_tensor(field) || !operation->dimensions[field->shape[0]].run_time) continue;
    int64_t each = tensor->shape[0] / MOST_TOKENS;
    *tensor = kiln_tensor_slice(*tensor, 0, first * each, tokens * each);
  }
  uint64_t bytes = 0;
  assert_ok(kiln_workspace_size(context, &call.args.header, options, &bytes));
  if (launch) assert_ok(kiln_run(context, &call.args.header, options));
}

static void running_measures_once_and_then_never_compiles_or_waits(void **state) {
  (void)state;
  needs_hopper();
  const kiln_sample *passes[] = {
      sample_of("moe T=%d top_k=2 " SIZES " pre=dense", MOST_TOKENS),
      sample_of("moe_backward T=%d K=2 " SIZES " grad_router_logits=dense " EXPERT_GRADIENTS, MOST_TOKENS)};
  kiln_options options = passes[0]->call.options;
  options.tune_mode = KILN_TUNE_RUNNING, options.workspace_size = WORKSPACE_BYTES;
  assert_ok(kiln_allocate(device, WORKSPACE_BYTES, &options.workspace));
  kiln_visit visit;
  void *watcher = NULL;
  assert_ok(kiln_device_enter(device, &visit));
  assert_ok(KILN_CUDA(cuStreamCreate, &watcher, CU_STREAM_NON_BLOCKING));

  for (int pass = 0; pass < 2; pass++) take_step(passes[pass], 0, MOST_TOKENS / 2, &options, true);
  int sweeps = context->sweeps;
  int64_t compiles = kiln_kernel_cache_compiles(context->kernels);
  assert_true(sweeps > 0);
  assert_int_equal(sweeps, stored_winners());

  /* While any stream is being captured in this mode, the driver refuses to wait for another. */
  assert_ok(KILN_CUDA(cuStreamBeginCapture, watcher, CAPTURE_GLOBAL));
  kiln_random random = kiln_random_start(0, 0);
  for (int step = 0; step < STEPS; step++) {
    int64_t tokens = 2 + kiln_random_below(&random, MOST_TOKENS - 1),
            first = kiln_random_below(&random, MOST_TOKENS - tokens + 1);
    for (int pass = 0; pass < 2; pass++) take_step(passes[pass], first, tokens, &options, step % 20 == 0);
  }
  cu_graph nothing = NULL;
  assert_ok(KILN_CUDA(cuStreamEndCapture, watcher, &nothing));
  assert_int_equal(context->sweeps, sweeps);
  assert_int_equal(kiln_kernel_cache_compiles(context->kernels), compiles);

  assert_ok(kiln_synchronize(device, NULL));
  assert_ok(KILN_CUDA(cuGraphDestroy, nothing));
  assert_ok(KILN_CUDA(cuStreamDestroy, watcher));
  kiln_device_leave(visit);
  kiln_free(device, options.workspace);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      WITH_A_STORE(groups_may_be_uneven_empty_or_under_a_tile),
      WITH_A_STORE(bad_counts_ids_and_offsets_are_harmless),
      WITH_A_STORE(running_measures_once_and_then_never_compiles_or_waits),
  };
  return run_with_stores(tests, KILN_COUNT(tests));
}
