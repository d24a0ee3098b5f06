/* The inputs that tend to break attention, on every tier. Those that need many tiles leave the general tier,
 * which is slow to simulate, to `kiln check`. */
#include "ops/fixture.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

typedef void (*edit)(kiln_sample *sample);

static kiln_tensor slice(kiln_sample *sample, const char *field, int axis, int64_t first, int64_t count) {
  return kiln_tensor_slice(*tensor_of(sample, field), axis, first, count);
}

static void fill(kiln_tensor tensor, double value) { set_values(&tensor, &value, 1); }
static void expect_all(kiln_tensor tensor, double value) { expect_values(&tensor, 0, &value, 1); }

/* Runs a call, after an edit to its inputs, and judges it by the CPU's result, in which no NaN is allowed. */
static kiln_sample *run_edited(const char *words, edit change) {
  kiln_recipe recipe = recipe_of(words);
  kiln_sample *twin = NULL, *sample = sample_of("%s", words);
  kiln_reference *reference = NULL;
  kiln_verdict verdict;
  assert_ok(kiln_reference_sample(&recipe, KILN_CPU, 0, &twin));
  if (change) change(twin), change(sample);
  assert_ok(kiln_reference_take(context, twin, INT64_MAX, &reference));
  run(sample);
  assert_ok(kiln_reference_judge(reference, &sample->call, tier, &verdict));
  kiln_reference_destroy(reference);
  kiln_sample_destroy(twin);
  if (verdict.fault[0]) fail_msg("%s: %s", words, verdict.fault);
  assert_ok(kiln_sample_verify(sample, change ? 0 : UINT64_MAX));
  return sample;
}

static void set_ragged_offsets(kiln_sample *sample) {
  SET(tensor_of(sample, "cu_seqlens_q"), 0, 0, 12, 20, 20);
  SET(tensor_of(sample, "cu_seqlens_k"), 0, 25, 42, 51, 80);
}

#define PACKED "B=1 H=2 G=1 D=16 cu_seqlens_q=int32 cu_seqlens_k=int32 "

static void keys_with_no_query_get_zero_gradients(void **state) {
  (void)state;
  run_edited("attention " PACKED "S=20 T=80 N=5 lse=fp32", set_ragged_offsets);
  kiln_sample *sample = run_edited("attention_backward " PACKED "S=20 T=80 N=5", set_ragged_offsets);
  for (int i = 0; i < 2; i++) {
    expect_all(slice(sample, i ? "grad_k" : "grad_v", 1, 0, 25), 0);
    expect_all(slice(sample, i ? "grad_k" : "grad_v", 1, 51, 29), 0);
  }
}

static void set_inner_offsets(kiln_sample *sample) {
  SET(tensor_of(sample, "cu_seqlens_q"), 7, 150, 290);
  SET(tensor_of(sample, "cu_seqlens_k"), 7, 150, 290);
}

static void tokens_outside_the_offsets_get_zero(void **state) {
  (void)state;
  kiln_sample *forward = run_edited("attention " PACKED "S=300 N=3 lse=fp32", set_inner_offsets);
  kiln_sample *backward = run_edited("attention_backward " PACKED "S=300 N=3", set_inner_offsets);
  for (int first = 0; first <= 290; first += 290) {
    expect_all(slice(forward, "out", 1, first, 7), 0);
    expect_all(slice(forward, "lse", 2, first, 7), -INFINITY);
    expect_all(slice(backward, "grad_q", 1, first, 7), 0);
    expect_all(slice(backward, "grad_k", 1, first, 7), 0);
  }
}

static void nan_in_the_neighbouring_sequences_has_no_effect(void **state) {
  (void)state;
  static const char *const inputs[] = {"q", "k", "v", "grad_out", "out"};
  static const char *const outputs[] = {"out", "grad_q", "grad_k", "grad_v"};
  for (int backward = 0; backward < 2; backward++) {
    kiln_sample *samples[2];
    for (int spoiled = 0; spoiled < 2; spoiled++) {
      kiln_sample *sample = samples[spoiled] =
          sample_of("attention%s " PACKED "S=300 N=4", backward ? "_backward" : "");
      SET(tensor_of(sample, "cu_seqlens_q"), 0, 70, 211, 300);
      SET(tensor_of(sample, "cu_seqlens_k"), 0, 70, 211, 300);
      for (int i = 0; spoiled && i < (backward ? 5 : 3); i++) {
        fill(slice(sample, inputs[i], 1, 0, 70), NAN);
        fill(slice(sample, inputs[i], 1, 211, 89), NAN);
      }
      run(sample);
    }
    for (int i = backward; i < (backward ? 4 : 1); i++) {
      kiln_tensor found = slice(samples[1], outputs[i], 1, 70, 141), clean = slice(samples[0], outputs[i], 1, 70, 141);
      expect_alike(&found, &clean, 0);
    }
  }
}

/* The simulator faults on a stray access, and on a wait that nothing will end. */
static void wild_offsets_touch_nothing_outside_the_tensors(void **state) {
  (void)state;
  static const double offsets[][6] = {
      {-5, 1e9, 3, -2e9, 280, 2e9}, {600, 0, 400, 140, 590, 0}, {0, 500, 130, 600, 0, 600}};
  for (int i = 0; i < 2 * KILN_COUNT(offsets); i++) {
    kiln_sample *sample =
        sample_of("attention%s " PACKED "S=600 N=6 window_left=140 causal=1 H=1", i % 2 ? "_backward" : "");
    set_values(tensor_of(sample, "cu_seqlens_q"), offsets[i / 2], 6);
    set_values(tensor_of(sample, "cu_seqlens_k"), offsets[(i / 2 + i % 2) % KILN_COUNT(offsets)], 6);
    run(sample);
    assert_ok(kiln_sample_verify(sample, 0));
  }
}

/* Whole tiles are hidden at the start, in the middle and at the end, and the last 70 queries see nothing. */
static void hide_blocks(kiln_sample *sample) {
  fill(slice(sample, "mask", 1, 0, 200), 0);
  bool adds = tensor_of(sample, "score_mask")->dtype != KILN_BOOL;
  fill(slice(sample, "score_mask", 3, 200, 250), !adds);
  fill(slice(sample, "score_mask", 3, 450, 280), adds ? -INFINITY : 0);
  fill(slice(sample, "score_mask", 3, 850, 150), adds ? -INFINITY : 0);
  fill(slice(sample, "score_mask", 2, 130, 70), adds ? -INFINITY : 0);
}

#define MASKED "B=1 S=200 T=1000 H=2 G=1 mask=bool "

static void masks_hide_tiles_and_whole_rows(void **state) {
  (void)state;
  kiln_sample *sample = run_edited("attention " MASKED "D=64 score_mask=bool lse=fp32", hide_blocks);
  expect_all(slice(sample, "out", 1, 130, 70), 0);
  run_edited("attention " MASKED "D=64 score_mask=fp32 softcap=5", hide_blocks);
  sample = run_edited("attention_backward " MASKED "D=128 score_mask=bf16", hide_blocks);
  expect_all(slice(sample, "grad_q", 1, 130, 70), 0);
  expect_all(slice(sample, "grad_v", 1, 450, 280), 0);
}

static void spoil_hidden_values(kiln_sample *sample) {
  hide_blocks(sample);
  fill(slice(sample, "v", 1, 0, 40), NAN);
}

/* A product with a weight of 0 would have let the NaN through. */
static void hidden_tiles_are_never_multiplied(void **state) {
  (void)state;
  run_edited("attention " MASKED "D=64 score_mask=bool", spoil_hidden_values);
  run_edited("attention_backward " MASKED "D=128 score_mask=bf16", spoil_hidden_values);
}

/* With more queries than keys, a causal call's first rows see nothing. */
static void empty_rows_leave_the_gradients_finite(void **state) {
  (void)state;
  kiln_sample *forward = run_edited("attention B=1 S=300 T=40 H=2 G=1 D=64 causal=1 lse=fp32", NULL);
  kiln_sample *sample = sample_of("attention_backward B=1 S=300 T=40 H=2 G=1 D=64 causal=1");
  set_values(tensor_of(sample, "lse"), values_of(tensor_of(forward, "lse")), 600);
  run(sample);
  expect_all(slice(sample, "grad_q", 1, 0, 260), 0);
  expect_alike(tensor_of(sample, "grad_k"), tensor_of(sample, "grad_k"), 0);
  expect_alike(tensor_of(sample, "grad_v"), tensor_of(sample, "grad_v"), 0);
}

static void windows_and_head_sizes_match(void **state) {
  (void)state;
  run_edited("attention B=1 S=300 T=500 H=2 G=1 D=96 window_left=150 window_right=20 lse=fp32", NULL);
  run_edited("attention_backward B=1 S=300 T=500 H=2 G=1 D=96 window_left=150 window_right=20", NULL);
  run_edited("attention_backward B=1 S=150 T=150 H=2 G=2 D=256 causal=1 softcap=3 dtype=fp16", NULL);
  run_edited("attention_backward B=2 S=150 T=150 H=1 G=1 D=8 grad_out=broadcast q=misaligned grad_k=strided", NULL);
}

static void gradients_repeat_exactly_unless_freed(void **state) {
  (void)state;
  const char *words = "attention_backward B=1 S=200 T=700 H=2 G=1 D=64 grad_q=fp32";
  kiln_sample *first = run_edited(words, NULL);
  for (int i = 0; i < 3; i++) {
    kiln_sample *again = sample_of("%s", words);
    run(again);
    expect_alike(tensor_of(again, "grad_q"), tensor_of(first, "grad_q"), 0);
  }
  kiln_sample *freed = sample_of("%s", words);
  freed->call.options.determinism = KILN_FREE;
  run(freed);
  expect_correct(freed, words);
}

static void empty_calls_give_zero_gradients(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("attention_backward B=3 S=0 T=5 H=2 G=1 D=64");
  run(sample);
  expect_all(*tensor_of(sample, "grad_k"), 0);
  expect_all(*tensor_of(sample, "grad_v"), 0);
  sample = sample_of("attention_backward B=3 S=5 T=0 H=2 G=1 D=64");
  run(sample);
  expect_all(*tensor_of(sample, "grad_q"), 0);
  run(sample_of("attention_backward B=0 S=5 T=5 H=2 G=1 D=64"));
  run(sample_of("attention_decode B=0 T=5 H=2 G=1 D=64"));
  sample = sample_of("attention_decode B=2 T=0 H=2 G=1 D=64");
  run(sample);
  expect_all(*tensor_of(sample, "out"), 0);
}

/* The simulator would take minutes over so many blocks. */
static void a_batch_of_65536_matches(void **state) {
  (void)state;
  if (is_simulated()) skip();
  run_edited("attention B=65536 S=2 T=2 H=1 G=1 D=16", NULL);
  run_edited("attention_backward B=65536 S=2 T=2 H=1 G=1 D=16", NULL);
  run_edited("attention_decode B=65536 T=2 H=1 G=1 D=16", NULL);
}

/* ---- Decoding ---- */

static void spoil_unused_slots(kiln_sample *sample) {
  const double lengths[] = {0, 1, 700, 333}, starts[] = {0, 0, 150, 333};
  set_values(tensor_of(sample, "cache_lengths"), lengths, 4);
  set_values(tensor_of(sample, "cache_starts"), starts, 4);
  for (int i = 0; i < 8; i++) {
    kiln_tensor page = slice(sample, i % 2 ? "k_cache" : "v_cache", 0, i / 2, 1);
    fill(kiln_tensor_slice(page, 1, (int64_t)lengths[i / 2], 900 - (int64_t)lengths[i / 2]), NAN);
    if (starts[i / 2] > 0) fill(kiln_tensor_slice(page, 1, 0, (int64_t)starts[i / 2]), NAN);
  }
}

static void nan_in_unused_slots_has_no_effect_under_any_split(void **state) {
  (void)state;
  kiln_sample *sample =
      run_edited("attention_decode B=4 S=3 T=900 H=2 G=1 D=64 cache_starts=int32 lse=fp32", spoil_unused_slots);
  expect_all(slice(sample, "out", 0, 0, 1), 0);
  expect_all(slice(sample, "lse", 0, 3, 1), -INFINITY);
  run_edited("attention_decode B=4 S=40 T=900 H=2 G=1 D=64 cache_starts=int32 window_left=200", spoil_unused_slots);
}

static void set_wild_pages(kiln_sample *sample) {
  SET(tensor_of(sample, "page_table"), 3, -1, 2e9, 5, 0, 6, -2e9, 1, 2, 4, 4, 4);
  SET(tensor_of(sample, "cache_lengths"), 2e9, 23, -7);
}

static void wild_pages_read_as_zeros_and_take_no_writes(void **state) {
  (void)state;
  run_edited("attention_decode B=3 P=6 T=24 W=4 N=2 H=2 G=1 D=64 page_table=int32 k_new=dense v_new=dense",
             set_wild_pages);
}

static void pages_of_any_size_match(void **state) {
  (void)state;
  run_edited("attention_decode B=2 P=400 T=1 W=200 H=2 G=1 D=64 page_table=int32", NULL);
  run_edited("attention_decode B=2 P=9 T=256 W=3 H=2 G=1 D=64 page_table=int32", NULL);
  run_edited("attention_decode B=1 T=9000 H=6 G=2 D=256 softcap=2 lse=fp32", NULL);
}

/* A quarter turn takes (1, 2) to (-2, 1). The two new keys fall on either side of a page's end. */
static void new_keys_are_rotated_into_their_slots(void **state) {
  (void)state;
  for (int interleaved = 0; interleaved < 2; interleaved++) {
    kiln_sample *sample =
        sample_of("attention_decode B=1 P=3 T=4 W=2 N=2 L=8 R=2 H=1 G=1 D=8 page_table=int32 k_new=dense "
                  "v_new=dense cos=fp32 sin=dense interleaved=%d",
                  interleaved);
    SET(tensor_of(sample, "page_table"), 2, 0);
    SET(tensor_of(sample, "cache_lengths"), 3);
    SET(tensor_of(sample, "k_cache"), 0);
    SET(tensor_of(sample, "v_cache"), 9);
    SET(tensor_of(sample, "k_new"), 1, 2, 3, 4, 5, 6, 7, 8);
    SET(tensor_of(sample, "v_new"), 9);
    SET(tensor_of(sample, "cos"), 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 1, 1, 1, 1, 1, 1);
    SET(tensor_of(sample, "sin"), 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0);
    run(sample);
    kiln_tensor unturned = kiln_tensor_slice(slice(sample, "k_cache", 0, 2, 1), 1, 3, 1);
    kiln_tensor turned = kiln_tensor_slice(slice(sample, "k_cache", 0, 0, 1), 1, 0, 1);
    EXPECT(&unturned, 0, 1, 2, 3, 4, 5, 6, 7, 8);
    if (interleaved)
      EXPECT(&turned, 0, -2, 1, -4, 3, 5, 6, 7, 8);
    else
      EXPECT(&turned, 0, -3, -4, 1, 2, 5, 6, 7, 8);
    expect_all(slice(sample, "k_cache", 0, 1, 1), 0);
    EXPECT(tensor_of(sample, "out"), 0x1p-4, 9);
    EXPECT(tensor_of(sample, "cache_lengths"), 0, 3);
  }
}

static void caches_of_any_layout_match(void **state) {
  (void)state;
  run_edited("attention_decode B=2 P=20 T=16 W=10 H=2 G=1 D=37 page_table=int32 k_new=dense v_new=dense", NULL);
  assert_string_equal(kiln_last_artifact()->op.family->name, "attention_decode_sm80");
}

/* ---- Choices ---- */

/* By the cost model, and without compiling. */
static void expect_family(const char *family, const char *generation, const char *call, const char *change) {
  static const char *const targets[][2] = {
      {"sm_80", "sm80"}, {"sm_86", "sm80"}, {"sm_90", "sm90"}, {"sm_100", "sm80"}, {"sm_120", "sm80"}};
  for (int i = 0; i < KILN_COUNT(targets); i++) {
    char words[160], wanted[48];
    snprintf(words, sizeof words, "%s %s", call, change);
    snprintf(wanted, sizeof wanted, "%s_%s", family, generation ? generation : targets[i][1]);
    kiln_recipe recipe = recipe_of(words);
    const kiln_target *gpu = NULL;
    kiln_call bound;
    kiln_choice choice;
    assert_ok(kiln_target_named(targets[i][0], &gpu));
    assert_ok(kiln_recipe_bind(&recipe, 0, NULL, gpu, &bound));
    assert_ok(kiln_choose(&(kiln_chooser){context, .mode = KILN_TUNE_STATIC}, &bound, &choice));
    const char *found = choice.op.family->name;
    if (strcmp(found, wanted) != 0) fail_msg("%s runs on %s for %s, not %s", words, found, gpu->name, wanted);
  }
}

static void every_option_has_a_tuned_family_from_sm_80_on(void **state) {
  (void)state;
  static const char *const options[] = {"causal=1",
                                        "dtype=fp16 G=1",
                                        "T=96",
                                        "S=80 T=80",
                                        "window_left=16",
                                        "softcap=30",
                                        "mask=bool",
                                        "score_mask=bool",
                                        "score_mask=fp32 mask=bool",
                                        "B=1 cu_seqlens_q=int32"};
  static const char *const caches[] = {"", "S=12 k_new=dense v_new=dense", "B=1 P=1 T=200",
                                       "P=4096 T=16 W=256 page_table=int32", "window_left=16 softcap=30"};
  for (int head = 8; head <= 256; head += 8) {
    char forward[32], backward[32], decode[32];
    snprintf(forward, sizeof forward, "attention D=%d", head);
    snprintf(backward, sizeof backward, "attention_backward D=%d", head);
    snprintf(decode, sizeof decode, "attention_decode D=%d", head);
    for (int i = 0; i < KILN_COUNT(options); i++) {
      expect_family("attention", NULL, forward, options[i]);
      expect_family("attention_backward", NULL, backward, options[i]);
    }
    for (int i = 0; i < KILN_COUNT(caches); i++) expect_family("attention_decode", NULL, decode, caches[i]);
    expect_family("attention", NULL, forward, "score_mask=fp32 mask=bool softcap=30");
    expect_family("attention_backward", "sm80", backward, "score_mask=fp32 mask=bool softcap=30"); /* for registers */
    expect_family("attention_split", NULL, forward, "B=1 S=1 T=30000");
    expect_family("attention", "repack", forward, "q=misaligned");
    expect_family("attention_backward", "repack", backward, "grad_out=broadcast");
    expect_family("attention_decode", "sm80", decode, "k_cache=misaligned");
  }
}

static void bad_calls_are_refused_by_name(void **state) {
  (void)state;
  static const char *const calls[][2] = {
      {"attention softcap=-1", "softcap is -1"},
      {"attention window_left=-2", "the window is (-2, -1)"},
      {"attention B=1 cu_seqlens_k=int32", "cu_seqlens_k needs cu_seqlens_q"},
      {"attention B=2 cu_seqlens_q=int32", "packed sequences have no B"},
      {"attention_backward B=1 cu_seqlens_q=int32 mask=bool", "neither mask nor score_mask"},
      {"attention B=1 T=300000000 H=1 D=8", "the limit for tokens"},
      {"attention_decode B=3 P=2", "a page for each of 3"},
      {"attention_decode k_new=dense", "k_new and v_new come together"},
      {"attention_decode k_new=dense v_new=dense k_cache=broadcast", "would share slots"},
      {"attention_decode k_new=dense v_new=dense cos=fp32 sin=dense L=9", "cos has 9 rows"},
      {"attention_decode k_new=dense v_new=dense cos=fp32 sin=dense R=65", "at most half of D"},
  };
  for (int i = 0; i < KILN_COUNT(calls); i++) {
    kiln_recipe recipe = recipe_of(calls[i][0]);
    kiln_call call;
    assert_int_not_equal(kiln_recipe_bind(&recipe, KILN_CPU, NULL, NULL, &call), KILN_OK);
    if (!strstr(kiln_last_error(), calls[i][1])) fail_msg("%s: %s", calls[i][0], kiln_last_error());
  }
}

/* An argument is a pattern that picks tests. */
int main(int argc, char **argv) {
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  const struct CMUnitTest tests[] = {
      ON_EVERY_TIER(keys_with_no_query_get_zero_gradients),
      ON_EVERY_TIER(tokens_outside_the_offsets_get_zero),
      ON_EVERY_TIER(nan_in_the_neighbouring_sequences_has_no_effect),
      ON_EVERY_TIER(wild_offsets_touch_nothing_outside_the_tensors),
      ON_A_GPU(masks_hide_tiles_and_whole_rows),
      ON_A_GPU(hidden_tiles_are_never_multiplied),
      ON_EVERY_TIER(empty_rows_leave_the_gradients_finite),
      ON_A_GPU(windows_and_head_sizes_match),
      ON_A_GPU(gradients_repeat_exactly_unless_freed),
      ON_EVERY_TIER(empty_calls_give_zero_gradients),
      ON_A_GPU(a_batch_of_65536_matches),
      ON_EVERY_TIER(nan_in_unused_slots_has_no_effect_under_any_split),
      ON_EVERY_TIER(wild_pages_read_as_zeros_and_take_no_writes),
      ON_A_GPU(pages_of_any_size_match),
      ON_EVERY_TIER(new_keys_are_rotated_into_their_slots),
      ON_A_GPU(caches_of_any_layout_match),
      ON_THE_CPU(every_option_has_a_tuned_family_from_sm_80_on),
      ON_THE_CPU(bad_calls_are_refused_by_name),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
