/* Results of the row operations that are known without a reference, and gradients against finite differences. */
#include "ops/fixture.h"

#include <math.h>
#include <string.h>

static void copy_field(kiln_sample *to, const char *to_field, kiln_sample *from, const char *from_field) {
  const kiln_tensor *tensor = tensor_of(from, from_field);
  set_values(tensor_of(to, to_field), values_of(tensor), kiln_tensor_elements(tensor));
}

static void expect_row(const kiln_tensor *tensor, int row, double atol, const double *values, int count) {
  kiln_tensor slice = kiln_tensor_slice(*tensor, 0, row, 1);
  expect_values(&slice, atol, values, count);
}
#define EXPECT_ROW(tensor, row, atol, ...) expect_row(tensor, row, atol, VALUES(__VA_ARGS__))

/* ---- Softmax and loss ---- */

/* The backward call for a forward one that has run, with a gradient of 1 for each row. */
static kiln_sample *loss_backward(kiln_sample *forward, const char *words) {
  kiln_sample *backward = sample_of("cross_entropy_backward %s", words);
  copy_field(backward, "x", forward, "x");
  copy_field(backward, "target", forward, "target");
  copy_field(backward, "lse", forward, "lse");
  if (strstr(words, "total_weight")) copy_field(backward, "total_weight", forward, "total_weight");
  SET(tensor_of(backward, "grad_losses"), 1);
  return backward;
}

static void one_finite_logit_takes_all(void **state) {
  (void)state;
  enum { WIDTH = 100000, LABEL = 77777 };
  static double logits[WIDTH], one_hot[WIDTH];
  for (int i = 0; i < WIDTH; i++) logits[i] = i == LABEL ? -31.5 : -INFINITY, one_hot[i] = i == LABEL;
  const char *const dtypes[] = {"M=1 V=100000 dtype=fp32", "M=1 V=100000 dtype=bf16"};
  for (int i = 0; i < KILN_COUNT(dtypes); i++) {
    kiln_sample *softmax = sample_of("softmax M=1 N=100000 %s", strstr(dtypes[i], "dtype"));
    set_values(tensor_of(softmax, "x"), logits, WIDTH);
    run(softmax);
    expect_values(tensor_of(softmax, "out"), 0, one_hot, WIDTH);

    kiln_sample *loss = sample_of("cross_entropy %s lse=fp32", dtypes[i]);
    set_values(tensor_of(loss, "x"), logits, WIDTH);
    SET(tensor_of(loss, "target"), LABEL);
    run(loss);
    EXPECT(tensor_of(loss, "losses"), 0, 0);
    kiln_sample *backward = loss_backward(loss, dtypes[i]);
    run(backward);
    EXPECT(tensor_of(backward, "grad_x"), 0, 0);
  }
}

static void softmax_of_extreme_rows(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("softmax M=4 N=4 dtype=fp32");
  SET(tensor_of(sample, "x"), -INFINITY, -INFINITY, -INFINITY, -INFINITY, 1e30, 1e30, -1e30, 0, -0x1.fffffep127,
      -0x1.fffffep127, -0x1.fffffep127, -0x1.fffffep127, 1, NAN, 2, 3);
  run(sample);
  EXPECT(tensor_of(sample, "out"), 1e-7, NAN, NAN, NAN, NAN, 0.5, 0.5, 0, 0, 0.25, 0.25, 0.25, 0.25, NAN, NAN, NAN,
         NAN);
}

/* Padding that counted as a logit of 0 would dominate these. */
static void equal_logits_lose_the_log_of_the_vocabulary(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("cross_entropy M=3 V=50257 loss=fp32");
  SET(tensor_of(sample, "x"), -20);
  run(sample);
  EXPECT(tensor_of(sample, "loss"), 1e-4, 10.8249);
}

static void ignored_rows_count_for_nothing(void **state) {
  (void)state;
  kiln_sample *forward = sample_of("cross_entropy M=4 V=8 dtype=fp32 lse=fp32 loss=fp32 total_weight=fp32");
  SET(tensor_of(forward, "x"), 0);
  SET(tensor_of(forward, "target"), 1, -100, -100, 3);
  run(forward);
  EXPECT(tensor_of(forward, "loss"), 1e-4, 2.0794);
  EXPECT(tensor_of(forward, "total_weight"), 0, 2);
  kiln_sample *backward = loss_backward(forward, "M=4 V=8 dtype=fp32 total_weight=fp32");
  run(backward);
  const kiln_tensor *grad = tensor_of(backward, "grad_x");
  EXPECT_ROW(grad, 0, 1e-7, 0.0625, -0.4375, 0.0625, 0.0625, 0.0625, 0.0625, 0.0625, 0.0625);
  EXPECT_ROW(grad, 1, 0, 0);
  EXPECT_ROW(grad, 2, 0, 0);
  EXPECT_ROW(grad, 3, 1e-7, 0.0625, 0.0625, 0.0625, -0.4375, 0.0625, 0.0625, 0.0625, 0.0625);

  SET(tensor_of(forward, "x"), NAN);
  SET(tensor_of(forward, "target"), -100);
  run(forward);
  EXPECT(tensor_of(forward, "losses"), 0, 0);
  EXPECT(tensor_of(forward, "loss"), 0, NAN);
  backward = loss_backward(forward, "M=4 V=8 dtype=fp32 total_weight=fp32");
  run(backward);
  EXPECT(tensor_of(backward, "grad_x"), 0, 0);
}

static void a_label_out_of_range_spoils_only_its_row(void **state) {
  (void)state;
  kiln_sample *forward =
      sample_of("cross_entropy M=4 V=8 dtype=fp32 target=int64 weight=fp32 lse=fp32 total_weight=fp32");
  SET(tensor_of(forward, "x"), 0);
  SET(tensor_of(forward, "weight"), 1);
  SET(tensor_of(forward, "target"), 8, -1, 0x1p32 + 1, 0);
  run(forward);
  EXPECT(tensor_of(forward, "losses"), 1e-4, NAN, NAN, NAN, 2.0794);
  kiln_sample *backward = loss_backward(forward, "M=4 V=8 dtype=fp32 target=int64 weight=fp32 total_weight=fp32");
  SET(tensor_of(backward, "weight"), 1);
  SET(tensor_of(backward, "grad_losses"), 32);
  run(backward);
  for (int row = 0; row < 3; row++) EXPECT_ROW(tensor_of(backward, "grad_x"), row, 0, NAN);
  EXPECT_ROW(tensor_of(backward, "grad_x"), 3, 1e-6, -7, 1, 1, 1, 1, 1, 1, 1);
}

static void each_row_has_its_own_upstream_gradient(void **state) {
  (void)state;
  kiln_sample *forward = sample_of("cross_entropy M=4 V=2 dtype=fp32 lse=fp32");
  SET(tensor_of(forward, "x"), 0);
  SET(tensor_of(forward, "target"), 0);
  run(forward);
  kiln_sample *backward = loss_backward(forward, "M=4 V=2 dtype=fp32 grad_x=x");
  SET(tensor_of(backward, "grad_losses"), 0, 1, 2, 0.5);
  run(backward);
  EXPECT(tensor_of(backward, "grad_x"), 1e-6, 0, 0, -0.5, 0.5, -1, 1, -0.25, 0.25);
}

/* Capped, the logits are 0 and log(3), so the log-sum-exp is log(4). */
static void the_loss_has_all_its_terms(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("cross_entropy M=2 V=2 dtype=fp32 weight=fp32 loss=fp32 label_smoothing=0.25 "
                                  "z_loss=0.5 softcap=2 ignore_index=1 reduction=sum");
  SET(tensor_of(sample, "x"), 0, 2 * atanh(log(3) / 2));
  SET(tensor_of(sample, "weight"), 2, 6);
  SET(tensor_of(sample, "target"), 0, 1);
  run(sample);
  double loss = 2 * (0.75 * log(4) + 0.5 * log(4) * log(4)) + 0.25 * (2 * log(4) + 6 * log(4.0 / 3)) / 2;
  EXPECT(tensor_of(sample, "losses"), 2e-6, loss, 0);
  EXPECT(tensor_of(sample, "loss"), 2e-6, loss);
}

/* ---- Norms ---- */

/* The square of 300 is beyond float16. */
static void rmsnorm_of_a_constant_row_is_the_weight(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("rmsnorm M=3 N=1023 dtype=fp16 weight=fp16 rstd=fp32 weight_offset=1");
  SET(tensor_of(sample, "x"), 300);
  SET(tensor_of(sample, "weight"), 0, 2, -0.5);
  run(sample);
  EXPECT(tensor_of(sample, "out"), 0, 1, 3, 0.5);
  EXPECT(tensor_of(sample, "rstd"), 1e-8, 1.0 / 300);
}

static void a_gradient_on_the_sum_alone_passes_through(void **state) {
  (void)state;
  const char *const operations[] = {"rmsnorm_backward", "layernorm_backward"};
  for (int i = 0; i < KILN_COUNT(operations); i++) {
    kiln_sample *sample =
        sample_of("%s M=5 N=768 weight=bf16 grad_sum=bf16 grad_residual=fp32 grad_weight=fp32", operations[i]);
    SET(tensor_of(sample, "grad_out"), 0);
    run(sample);
    expect_alike(tensor_of(sample, "grad_x"), tensor_of(sample, "grad_sum"), 0);
    expect_alike(tensor_of(sample, "grad_residual"), tensor_of(sample, "grad_sum"), 0);
    EXPECT(tensor_of(sample, "grad_weight"), 0, 0);
  }
}

static void a_second_backward_pass_gives_the_same_bits(void **state) {
  (void)state;
  const char *words = "layernorm_backward M=300 N=200 weight=bf16 grad_sum=bf16 grad_weight=fp32 grad_bias=fp32";
  const char *const outputs[] = {"grad_x", "grad_weight", "grad_bias"};
  const double *first[KILN_COUNT(outputs)];
  kiln_sample *sample = sample_of("%s", words);
  run(sample);
  for (int i = 0; i < KILN_COUNT(outputs); i++) first[i] = values_of(tensor_of(sample, outputs[i]));
  run(sample);
  for (int i = 0; i < KILN_COUNT(outputs); i++) {
    const kiln_tensor *output = tensor_of(sample, outputs[i]);
    expect_values(output, 0, first[i], kiln_tensor_elements(output));
  }
  expect_correct(sample, words);
}

/* ---- Rotary embedding ---- */

static void rotary_turns_pairs_and_copies_the_rest(void **state) {
  (void)state;
  for (int interleaved = 0; interleaved < 2; interleaved++) {
    kiln_sample *sample =
        sample_of("rotary B=1 S=3 H=1 D=5 P=2 F=2 dtype=fp32 positions=int64 interleaved=%d", interleaved);
    SET(tensor_of(sample, "x"), 1, 2, 3, 4, 5);
    SET(tensor_of(sample, "cos"), 1, 1, 0, -1);
    SET(tensor_of(sample, "sin"), 0, 0, 1, 0);
    SET(tensor_of(sample, "positions"), 1, 0, 2);
    run(sample);
    if (interleaved)
      EXPECT(tensor_of(sample, "out"), 0, -2, 1, -3, -4, 5, 1, 2, 3, 4, 5, NAN, NAN, NAN, NAN, 5);
    else
      EXPECT(tensor_of(sample, "out"), 0, -3, -2, 1, -4, 5, 1, 2, 3, 4, 5, NAN, NAN, NAN, NAN, 5);
  }
}

/* ---- Gradients. The CPU tier is the others' reference, so its backward passes are held against its forward ones. ----
 */

typedef struct {
  const char *operation, *words;  /* the words suit both calls */
  const char *forward, *backward; /* further words for each */
  const char *shared[6];          /* fields that the backward call takes from the forward one */
  const char *output, *output_grad;
  const char *gradients[3][2]; /* an input, and its gradient */
} gradient_case;

/* The sum of the output times its gradient. */
static double objective(kiln_sample *forward, const gradient_case *c, const double *output_grad) {
  run(forward);
  const kiln_tensor *output = tensor_of(forward, c->output);
  double sum = 0;
  for (int64_t i = 0; i < kiln_tensor_elements(output); i++) sum += kiln_tensor_get(output, i) * output_grad[i];
  return sum;
}

static void expect_gradients(const gradient_case *c) {
  const double step = 0x1p-8;
  kiln_sample *forward = sample_of("%s dtype=fp32 %s %s", c->operation, c->words, c->forward);
  kiln_sample *backward = sample_of("%s_backward dtype=fp32 %s %s", c->operation, c->words, c->backward);
  run(forward);
  for (int i = 0; c->shared[i]; i++) copy_field(backward, c->shared[i], forward, c->shared[i]);
  run(backward);
  const double *output_grad = values_of(tensor_of(backward, c->output_grad));
  for (int g = 0; g < KILN_COUNT(c->gradients) && c->gradients[g][0]; g++) {
    const kiln_tensor *input = tensor_of(forward, c->gradients[g][0]);
    const double *found = values_of(tensor_of(backward, c->gradients[g][1]));
    for (int64_t i = 0; i < kiln_tensor_elements(input); i++) {
      double value = kiln_tensor_get(input, i);
      kiln_tensor_set(input, i, value + step);
      double rise = objective(forward, c, output_grad);
      kiln_tensor_set(input, i, value - step);
      rise -= objective(forward, c, output_grad);
      kiln_tensor_set(input, i, value);
      if (!(fabs(found[i] - rise / (2 * step)) < 1e-3))
        fail_msg("%s %s: %s[%d] is %g, not %g", c->operation, c->words, c->gradients[g][1], (int)i, found[i],
                 rise / (2 * step));
    }
  }
}

static void gradients_match_finite_differences(void **state) {
  (void)state;
  /* clang-format off */
  static const gradient_case cases[] = {
      {"layernorm", "M=3 N=7 weight=fp32 weight_offset=1 rstd=fp32 mean=fp32", "bias=fp32",
       "grad_weight=fp32 grad_bias=fp32", {"x", "weight", "rstd", "mean"}, "out", "grad_out",
       {{"x", "grad_x"}, {"weight", "grad_weight"}, {"bias", "grad_bias"}}},
      {"rmsnorm", "M=3 N=7 weight=fp32 rstd=fp32", "", "grad_weight=fp32", {"x", "weight", "rstd"}, "out", "grad_out",
       {{"x", "grad_x"}, {"weight", "grad_weight"}}},
      {"softmax", "M=3 N=7", "", "", {"out"}, "out", "grad_out", {{"x", "grad_x"}}},
      {"cross_entropy", "M=3 V=7 weight=fp32 lse=fp32 label_smoothing=0.25 z_loss=0.125 softcap=2", "", "",
       {"x", "target", "weight", "lse"}, "losses", "grad_losses", {{"x", "grad_x"}}},
      {"rotary", "B=1 S=3 H=2 D=7 P=4 F=3", "", "", {"cos", "sin"}, "out", "grad_out", {{"x", "grad_x"}}},
  };
  /* clang-format on */
  for (int i = 0; i < KILN_COUNT(cases); i++) expect_gradients(&cases[i]);

  const char *const activations[] = {"activation=relu_sq", "activation=gelu_tanh", "activation=swiglu",
                                     "activation=geglu", "activation=reglu"};
  for (int i = 0; i < KILN_COUNT(activations); i++) {
    expect_gradients(&(gradient_case){"activation",
                                      activations[i],
                                      "M=2 N=9 up=fp32",
                                      "M=2 N=9 up=fp32 grad_up=fp32",
                                      {"x", "up"},
                                      "out",
                                      "grad_out",
                                      {{"x", "grad_x"}, {"up", "grad_up"}}});
  }
}

/* ---- Refusals ---- */

static void bad_options_are_refused_by_name(void **state) {
  (void)state;
  expect_invalid("rmsnorm eps=-1", "rmsnorm: eps is -1");
  expect_invalid("cross_entropy V=0", "there must be a class");
  expect_invalid("cross_entropy label_smoothing=1.5", "label_smoothing is 1.5");
  expect_invalid("cross_entropy_backward softcap=-1", "softcap is -1");
  expect_invalid("cross_entropy z_loss=nan", "z_loss is nan");
  expect_invalid("activation activation=swiglu", "swiglu is gated, so up is required");
  expect_invalid("rotary D=64 F=33", "at most half of D");
  expect_invalid("rotary S=9 P=8", "it must be at least S");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_EVERY_TIER(one_finite_logit_takes_all),
      ON_EVERY_TIER(softmax_of_extreme_rows),
      ON_EVERY_TIER(equal_logits_lose_the_log_of_the_vocabulary),
      ON_EVERY_TIER(ignored_rows_count_for_nothing),
      ON_EVERY_TIER(a_label_out_of_range_spoils_only_its_row),
      ON_EVERY_TIER(each_row_has_its_own_upstream_gradient),
      ON_EVERY_TIER(the_loss_has_all_its_terms),
      ON_EVERY_TIER(rmsnorm_of_a_constant_row_is_the_weight),
      ON_EVERY_TIER(a_gradient_on_the_sum_alone_passes_through),
      ON_EVERY_TIER(a_second_backward_pass_gives_the_same_bits),
      ON_EVERY_TIER(rotary_turns_pairs_and_copies_the_rest),
      ON_THE_CPU(gradients_match_finite_differences),
      ON_THE_CPU(bad_options_are_refused_by_name),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
