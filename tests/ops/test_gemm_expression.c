/* The language of epilogues: what texts mean, what is said of wrong ones, and that no text does harm. */
#include "base/random.h"
#include "ops/fixture.h"
#include "ops/fuzz_expression.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Every element of accum is 1.5. */
static kiln_sample *sample_with(const char *words) {
  kiln_sample *sample = sample_of("gemm M=3 N=16 K=8 out=fp32 %s", words);
  SET(tensor_of(sample, "a"), 0.25);
  SET(tensor_of(sample, "b"), 0.75);
  return sample;
}

static kiln_gemm_args *args_of(kiln_sample *sample) { return (kiln_gemm_args *)&sample->call.args; }

static void texts_mean_what_they_say(void **state) {
  (void)state;
  static const struct {
    const char *text;
    double value;
  } rows[] = {
      {"D = 1 + accum * 4 - 6 / 2 / 3 - -1", 7},
      {"t=(1+accum)*-2;;u = t - .5e1\r\n\tD = u * (2.\n + 25E-2);\n", -22.5},
      {"D = maximum(accum, 2) + 10 * minimum(accum, 2) + 100 * relu(-accum) + relu_sq(accum)", 19.25},
      {"D = exp(accum) + 2 * tanh(accum) + 4 * sigmoid(accum)", 4.48168907 + 2 * 0.90514825 + 4 * 0.81757448},
      {"D = silu(accum) + 2 * gelu(accum) - 3 * gelu_tanh(accum)", 1.22636171 + 2 * 1.39978920 - 3 * 1.39957158},
      {"D = swiglu(accum, 2) + geglu(accum, -1) + reglu(accum, 3)", 2 * 1.22636171 - 1.39978920 + 4.5},
      {"D = relu_slope(accum) + relu_sq_slope(accum) + silu_slope(accum)", 1 + 3 + 1.04129415},
      {"D = gelu_slope(accum) + 2 * gelu_tanh_slope(accum)", 1.12746919 + 2 * 1.12771079},
      {"D = maximum(0 / 0, accum)", NAN},
      {"exp = 3; D = exp * exp(0)", 3},
  };
  for (int i = 0; i < KILN_COUNT(rows); i++) {
    kiln_sample *sample = sample_with("");
    args_of(sample)->epilogue = rows[i].text;
    run(sample);
    EXPECT(tensor_of(sample, "out"), 2e-5, rows[i].value);
  }
}

static void operands_broadcast_and_names_are_stored(void **state) {
  (void)state;
  kiln_sample *sample =
      sample_with("epilogue='t = accum * s + row; D = t * column + one + full; pre = t; twice = 2 * D' "
                  "operand_names='row, column,one ,full' operand0=fp32 operand1=fp16 operand2=bf16 operand3=fp32 "
                  "stored_names=twice,pre stored0=fp32 stored1=fp16 scalar_names=s scalar0=2 bias=fp32 c=fp32 beta=2");
  kiln_tensor *operands = args_of(sample)->operands;
  operands[0] = kiln_tensor_view(operands[0].data, KILN_FLOAT32, device, 1, (int64_t[]){16});
  operands[1] = kiln_tensor_view(operands[1].data, KILN_FLOAT16, device, 2, (int64_t[]){3, 1});
  operands[2] = kiln_tensor_view(operands[2].data, KILN_BFLOAT16, device, 0, NULL);
  SET(&operands[0], 0, 1);
  SET(&operands[1], 1, 2, 3);
  SET(&operands[2], 100);
  SET(&operands[3], 0, 0, 0, 1000);
  SET(tensor_of(sample, "bias"), 0.5);
  SET(tensor_of(sample, "c"), 0.25);
  run(sample);
  EXPECT(tensor_of(sample, "stored1"), 0, 4, 5);
  for (int row = 0; row < 3; row++) {
    kiln_tensor out = kiln_tensor_slice(*tensor_of(sample, "out"), 1, row, 1),
                twice = kiln_tensor_slice(*tensor_of(sample, "stored0"), 1, row, 1);
    double even = 4 * (row + 1) + 100, odd = 5 * (row + 1) + 100;
    EXPECT(&out, 0, even + 0.5, odd + 0.5, even + 0.5, odd + 1000.5);
    EXPECT(&twice, 0, 2 * even, 2 * odd, 2 * even, 2 * odd + 2000);
  }
}

static void only_numbers_reach_the_compiler(void **state) {
  (void)state;
  kiln_sample *sample = sample_with("epilogue='D = accum * 2 + s' scalar_names=s scalar0=1");
  run(sample);
  int64_t compiles = kiln_kernel_cache_compiles(context->kernels);
  args_of(sample)->epilogue = "KERNEL = accum * 4; asm = KERNEL + params; D = asm";
  args_of(sample)->scalar_names = "params", args_of(sample)->scalars[0] = -2;
  run(sample);
  EXPECT(tensor_of(sample, "out"), 0, 4);
  assert_int_equal(kiln_kernel_cache_compiles(context->kernels), compiles);
}

static void an_epilogue_is_tuned_like_any_call(void **state) {
  (void)state;
  needs_hopper();
  kiln_sample *sample =
      sample_with("epilogue='t = accum / s\nD = t + r' operand_names=r operand0=broadcast scalar_names=s scalar0=3");
  SET(tensor_of(sample, "operand0"), 2);
  context->tune_mode = KILN_TUNE_TUNED, context->winners.ignores_disk = true;
  for (int i = 0; i < 2; i++) run(sample);
  EXPECT(tensor_of(sample, "out"), 1e-6, 2.5);
  assert_int_equal(context->sweeps, 1);
  assert_string_equal(kiln_last_artifact()->op.family->name, "gemm_sm90");
}

static void expect_refusal(kiln_sample *sample, const char *text, kiln_status status, const char *message) {
  args_of(sample)->epilogue = text;
  assert_fails(kiln_run(context, &sample->call.args.header, NULL), status, message);
}

static void a_mistake_is_named_with_its_column(void **state) {
  (void)state;
  static const char *const rows[][2] = {
      {"D = accum +", "gemm: epilogue, column 12: expected a number, a name or '('"},
      {"D = (accum", "column 11: expected ')'"},
      {"D = maximum(accum)", "column 18: expected ','"},
      {"D = exp(accum, 1)", "column 14: expected ')'"},
      {"D = swiglu_slope(accum)", "column 5: there is no function named swiglu_slope"},
      {"t = accum\nD = t * u", "line 2, column 9: u is neither an operand nor assigned before this"},
      {"D = accum_up", "column 5: accum_up is neither"},
      {"D = D", "column 5: D is neither"},
      {"D = 1; D = 2", "column 8: D has a value already"},
      {"accum = 1", "column 1: accum has a value already"},
      {"t = accum", "column 10: D, the result, is never assigned"},
      {"D = 2 accum", "column 7: expected an operator or ';'"},
      {"D = accum; */ asm(\"trap;\")", "column 12: expected a name to assign"},
      {"D = 1e39", "column 5: this number is too large for float32"},
      {"D = 1e+", "column 8: expected an exponent"},
      {"D = \xCF\x80", "column 5: expected a number"},
  };
  kiln_sample *sample = sample_with("");
  for (int i = 0; i < KILN_COUNT(rows); i++) expect_refusal(sample, rows[i][0], KILN_INVALID, rows[i][1]);
}

static void names_and_tensors_must_match(void **state) {
  (void)state;
  kiln_sample *sample =
      sample_with("epilogue='D = r; p = r' operand_names=r operand0=fp32 stored_names=p stored0=fp32");
  expect_refusal(sample, "D = accum; p = D", KILN_INVALID, "r is never read");
  expect_refusal(sample, "D = r", KILN_INVALID, "p is never assigned");
  expect_refusal(sample, "D = p; p = r", KILN_INVALID, "p is neither");
  expect_refusal(sample, "", KILN_INVALID, "there are operands for an epilogue, but no epilogue");
  static const char *const lists[][2] = {{"r,q", "operand_names has 2 names, but operand1 is absent"},
                                         {"", "operand_names has 0 names, but operand0 is present"},
                                         {"r,", "operand_names must be names"},
                                         {"r q", "operand_names must be names"},
                                         {"accum", "accum, a name that is taken"},
                                         {"p", "stored_names has p, a name that is taken"}};
  for (int i = 0; i < KILN_COUNT(lists); i++) {
    args_of(sample)->operand_names = lists[i][0];
    expect_refusal(sample, "D = r; p = r", KILN_INVALID, lists[i][1]);
  }
  args_of(sample)->activation = KILN_GELU;
  expect_refusal(sample, "D = r; p = r", KILN_INVALID, "so write gelu into it");
}

static void each_limit_is_stated(void **state) {
  (void)state;
  static const struct {
    const char *start, *repeated, *end;
    int times;
    const char *message;
  } rows[] = {{"D = accum", " ", "", 1015, "at most 1023 bytes of text"},
              {"D = ", "(", "accum", 33, "column 38: the limit is 32 levels of parentheses"},
              {"D = accum", "+accum", "", 100, "column 1: this passes the limit of 90 steps or 24 numbers"},
              {"D = accum", "+1", "", 24, "column 1: this passes the limit of 90 steps or 24 numbers"},
              {"D = accum", "; n%d = D", "", 64, "the limit is 64 names"}};
  kiln_sample *sample = sample_with("");
  for (int i = 0; i < KILN_COUNT(rows); i++) {
    kiln_text text = {0};
    kiln_text_add(&text, "%s", rows[i].start);
    for (int j = 0; j < rows[i].times; j++) kiln_text_add(&text, rows[i].repeated, j);
    kiln_text_add(&text, "%s", rows[i].end);
    expect_refusal(sample, text.data, KILN_UNSUPPORTED, rows[i].message);
    free(text.data);
  }
}

#define PICK(random, array) ((array)[kiln_random_below(random, KILN_COUNT(array))])

/* Grows a valid text from holes, and then perhaps damages it. */
static void make_up(char *text, size_t room, kiln_random *random) {
  static const char *const branches[] = {"?+?", "? - ?",  "?*?",           "?/?",        "-?",
                                         "(?)", "exp(?)", "gelu_slope(?)", "geglu(?,?)", "minimum(?,\n?)"};
  static const char *const leaves[] = {"accum", "r", "s", "1", "2.5e-3", ".5"};
  snprintf(text, room, "t = r + ?; p = s * ?\nD = t - ?");
  int64_t growth = kiln_random_below(random, 60);
  for (char *hole = NULL; (hole = strchr(text, '?'));) {
    const char *filling =
        growth-- > 0 && kiln_random_chance(random, 0.7) ? PICK(random, branches) : PICK(random, leaves);
    memmove(hole + strlen(filling), hole + 1, strlen(hole));
    for (; *filling; filling++) *hole++ = *filling;
  }
  for (int64_t damage = kiln_random_below(random, 4); damage > 0; damage--) {
    char *place = text + kiln_random_below(random, (int64_t)strlen(text));
    if (kiln_random_chance(random, 0.5))
      memmove(place, place + 1, strlen(place));
    else
      *place = (char)(1 + kiln_random_below(random, 255));
  }
}

static void made_up_texts_do_no_harm(void **state) {
  (void)state;
  enum { TEXTS = 20000 };
  kiln_random random = kiln_random_start(0, 0);
  int accepted_count = 0;
  for (int i = 0; i < TEXTS; i++) {
    char text[4096];
    bool accepted = false;
    make_up(text, sizeof text, &random);
    if (!survives(text, &accepted)) fail_msg("%s: %s", text, kiln_last_error());
    accepted_count += accepted;
  }
  assert_in_range(accepted_count, TEXTS / 10, TEXTS * 9 / 10);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_EVERY_TIER(texts_mean_what_they_say),
      ON_EVERY_TIER(operands_broadcast_and_names_are_stored),
      ON_A_GPU(only_numbers_reach_the_compiler),
      ON_A_GPU(an_epilogue_is_tuned_like_any_call),
      ON_THE_CPU(a_mistake_is_named_with_its_column),
      ON_THE_CPU(names_and_tensors_must_match),
      ON_THE_CPU(each_limit_is_stated),
      ON_THE_CPU(made_up_texts_do_no_harm),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
