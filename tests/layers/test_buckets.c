/* What warming up rests on: the plan for the top of a bucket serves the whole of it. Nothing is compiled or run. */
#include "support/expect.h"

#include "base/integer.h"
#include "dispatch/dispatch.h"
#include "layers/transformer.h"
#include "operator/problem.h"

enum { GPU = 0 };

static const char *const models[] = {
    "D=768 H=12 F=3072 post_norm=1 V=30522 P=512 ids=int64 mask=bool pooled=fp32",
    "D=384 H=12 F=1536 post_norm=1 V=30522 P=512 C=1 ids=int32 mask=bool class_logits=fp32",
    "D=768 H=12 F=3072 causal=1 V=50257 P=1024 ids=int64 last_logits=fp32",
    "D=128 H=4 F=128 causal=1 x=fp32 mask=bool",
    "D=64 H=2 F=64 post_norm=1 C=3 x=fp16 mask=bool class_logits=fp32",
    "D=40 H=4 F=50 x=fp32 mask=bool",
};

static kiln_context *context;

static kiln_call call_of(kiln_problem *problem, const kiln_target *target, int64_t batch, int64_t length) {
  kiln_call call;
  problem->recipe.size[TRANSFORMER_B] = batch;
  problem->recipe.size[TRANSFORMER_S] = length;
  assert_ok(kiln_problem_bind(problem, GPU, target, &call));
  return call;
}

/* The next size to try in a bucket, or 0. */
static int64_t below(int64_t size, int64_t top) {
  size -= 1 + top / 32;
  return size > 0 && kiln_bucket_of(size) == top ? size : 0;
}

static bool serves_bucket(kiln_operator op, kiln_problem *problem, const kiln_target *target, int64_t most_sequences,
                          int64_t longest) {
  kiln_call call = call_of(problem, target, most_sequences, longest);
  kiln_artifact *plan = NULL;
  if (kiln_operator_declines(op, &call)) return false;
  assert_ok(kiln_discover(&(kiln_chooser){context, .mode = KILN_TUNE_STATIC}, op, &call, &plan));
  for (int64_t batch = most_sequences; batch; batch = below(batch, most_sequences)) {
    for (int64_t length = longest; length; length = below(length, longest)) {
      uint64_t bytes = 0;
      call = call_of(problem, target, batch, length);
      if (kiln_artifact_rehearse(plan, &call, &bytes) != KILN_OK)
        fail_msg("%s, %d x %d: %s", kiln_operator_name_of(op).text, (int)batch, (int)length, kiln_last_error());
    }
  }
  kiln_artifact_destroy(plan);
  return true;
}

static void each_plan_serves_its_buckets(void **state) {
  static const char *const targets[] = {"sm_90", "sm_86"};
  static const int64_t tops[][2] = {{1, 1}, {1, 48}, {2, 3}, {6, 2}, {4, 16}, {8, 128}, {64, 64}, {3, 512}, {1024, 96}};
  kiln_problem problem;
  assert_ok(kiln_problem_parse_line(&problem, &kiln_transformer_operation, *state));
  assert_ok(kiln_problem_furnish(&problem, GPU, true));
  for (int t = 0; t < KILN_COUNT(targets); t++) {
    const kiln_target *target = NULL;
    assert_ok(kiln_target_named(targets[t], &target));
    for (int top = 0; top < KILN_COUNT(tops); top++) {
      int plans = 0;
      for (int i = 0; i < context->operator_count; i++) {
        kiln_operator op = context->operators[i].op;
        if (op.family->operation == &kiln_transformer_operation && kiln_family_runs_on(op.family, target))
          plans += serves_bucket(op, &problem, target, tops[top][0], tops[top][1]);
      }
      assert_true(plans > 0);
    }
  }
  kiln_problem_release(&problem);
}

int main(void) {
  struct CMUnitTest tests[KILN_COUNT(models)];
  for (int i = 0; i < KILN_COUNT(models); i++)
    tests[i] = (struct CMUnitTest){models[i], each_plan_serves_its_buckets, .initial_state = (void *)models[i]};
  if (kiln_context_create(NULL, &context) != KILN_OK) return 1;
  int failures = cmocka_run_group_tests(tests, NULL, NULL);
  kiln_context_destroy(context);
  return failures;
}
