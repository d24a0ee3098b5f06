/* Routing, sorting and combining, on inputs whose results are known. */
#include "ops/fixture.h"

#include "ops/activation.h"

#include <math.h>

/* The general tier is forced, and any other must have been chosen. */
static void expect_correct_run(const char *words) {
  run_correctly("%s", words);
  if (tier != KILN_TIER_GENERAL) assert_int_equal(kiln_last_artifact()->op.family->tier, tier);
}

static void ties_go_to_the_lower_id(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("moe_route T=2 E=5 top_k=3");
  SET(tensor_of(sample, "router_logits"), 1, 2, 1, 2, 1, -INFINITY, -INFINITY, 0, -INFINITY, -INFINITY);
  run(sample);
  EXPECT(tensor_of(sample, "expert_ids"), 0, 1, 3, 0, 2, 0, 1);
  EXPECT(tensor_of(sample, "expert_weights"), 1e-6, 0.4223188, 0.4223188, 0.1553624, 1, 0, 0);
}

static void a_logit_that_is_nan_spoils_only_its_token(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("moe_route T=3 E=4 top_k=2 normalize=0");
  SET(tensor_of(sample, "router_logits"), 0, 0, NAN, 1, 3, 3, 3, 3, -INFINITY, -INFINITY, -INFINITY, -INFINITY);
  run(sample);
  EXPECT(tensor_of(sample, "expert_ids"), 0, 2, 3, 0, 1, 0, 1);
  EXPECT(tensor_of(sample, "expert_weights"), 1e-6, NAN, NAN, 0.25, 0.25, NAN, NAN);
}

static void a_token_may_take_more_experts_than_a_warp_has_lanes(void **state) {
  (void)state;
  expect_correct_run("moe_route T=3 E=70 top_k=70");
  expect_correct_run("moe_route_backward T=3 E=70 K=35 normalize=0");
  expect_correct_run("moe_route_backward T=3 E=70 K=35");
}

static void sorting_is_stable_and_skips_bad_ids(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("moe_sort T=4 K=2 experts=4 expert_ids=int64");
  SET(tensor_of(sample, "expert_ids"), 3, 0, -1, 3, 4, 0x1p32, 0, 3);
  SET(tensor_of(sample, "expert_weights"), 1, 2, NAN, 4, NAN, NAN, 7, 8);
  run(sample);
  EXPECT(tensor_of(sample, "expert_offsets"), 0, 0, 2, 2, 2, 5);
  EXPECT(tensor_of(sample, "rows"), 0, 2, 0, -1, 3, -1, -1, 1, 4);
  EXPECT(tensor_of(sample, "token_indices"), 0, 0, 3, 0, 1, 3, -1, -1, -1);
  EXPECT(tensor_of(sample, "router_weights"), 0, 2, 7, 1, 4, 8, 0, 0, 0);
}

static void sorting_takes_many_chunks_and_many_experts(void **state) {
  (void)state;
  expect_correct_run("moe_sort T=2101 K=8 experts=128 expert_ids=int64");
  expect_correct_run("moe_sort T=301 K=3 experts=1024 expert_ids=int64");
  expect_correct_run("moe_sort T=0 K=3 experts=5 expert_ids=int64");
}

static void counts_may_be_negative_or_huge(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("moe_offsets E=6 counts=int64");
  SET(tensor_of(sample, "counts"), 3, -5, 4, 0x1p62, 0x1p62, 1);
  run(sample);
  EXPECT(tensor_of(sample, "expert_offsets"), 0, 0, 3, 3, 7, 0x1p30, 0x1p30, 0x1p30);
}

static void rows_out_of_range_add_nothing(void **state) {
  (void)state;
  kiln_sample *combine = sample_of("moe_combine R=3 N=8 T=2 K=3 router_weights=fp32"),
              *unsort = sample_of("moe_unsort R=3 P=4");
  double x[3 * 8];
  for (int i = 0; i < KILN_COUNT(x); i++) x[i] = i < 8 ? NAN : i < 16 ? 1 : 2; /* no pair names the first row */
  set_values(tensor_of(combine, "x"), x, KILN_COUNT(x));
  SET(tensor_of(combine, "router_weights"), NAN, 2, 0.5);
  SET(tensor_of(combine, "rows"), 1, -1, 2, 3, INT32_MIN, INT32_MAX);
  run(combine);
  EXPECT(tensor_of(combine, "out"), 0, 3, 3, 3, 3, 3, 3, 3, 3, 0, 0, 0, 0, 0, 0, 0, 0);
  expect_correct_run("moe_combine R=0 N=8 T=2 K=3 router_weights=fp32");

  SET(tensor_of(unsort, "values"), NAN, 8, 16);
  SET(tensor_of(unsort, "rows"), 2, -1, 3, 1);
  run(unsort);
  EXPECT(tensor_of(unsort, "out"), 0, 16, 0, 0, 8);
}

static void rows_outside_every_group_give_zeros_whatever_they_hold(void **state) {
  (void)state;
  kiln_sample *sample =
      sample_of("moe_activation_backward R=3 H=16 B=3 activation=reglu router_weights=fp32 expert_offsets=int32 "
                "weighted_postact=dense grad_router_weights=fp32");
  double pre[3 * 16];
  for (int i = 0; i < KILN_COUNT(pre); i++) pre[i] = i / 16 != 1 ? NAN : i % 16 < 8 ? 2 : 3;
  set_values(tensor_of(sample, "pre"), pre, KILN_COUNT(pre));
  SET(tensor_of(sample, "grad_out"), 1);
  SET(tensor_of(sample, "router_weights"), NAN, 0.5, NAN);
  SET(tensor_of(sample, "expert_offsets"), 1, 2, 0);
  run(sample);
  EXPECT(tensor_of(sample, "grad_router_weights"), 0, 0, 48, 0);
  kiln_tensor postact = kiln_tensor_transpose(*tensor_of(sample, "weighted_postact"), 0, 1);
  kiln_halves grads = kiln_halves_of(*tensor_of(sample, "grad_pre"), KILN_REGLU, false);
  kiln_tensor gates = kiln_tensor_transpose(grads.gate, 0, 1), ups = kiln_tensor_transpose(grads.up, 0, 1);
  EXPECT(&postact, 0, 0, 3, 0);
  EXPECT(&gates, 0, 0, 1.5, 0);
  EXPECT(&ups, 0, 0, 1, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_EVERY_TIER(ties_go_to_the_lower_id),
      ON_EVERY_TIER(a_logit_that_is_nan_spoils_only_its_token),
      ON_EVERY_TIER(a_token_may_take_more_experts_than_a_warp_has_lanes),
      ON_EVERY_TIER(sorting_is_stable_and_skips_bad_ids),
      ON_EVERY_TIER(sorting_takes_many_chunks_and_many_experts),
      ON_EVERY_TIER(counts_may_be_negative_or_huge),
      ON_EVERY_TIER(rows_out_of_range_add_nothing),
      ON_EVERY_TIER(rows_outside_every_group_give_zeros_whatever_they_hold),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
