/* The row operations on awkward layouts and sizes. */
#include "ops/fixture.h"

#include <math.h>
#include <string.h>

typedef struct {
  const char *call;           /* it lacks only the value of its width */
  const char *input, *output; /* with the shape [..., N], or for a loss [...] */
} row_call;

static const row_call calls[] = {
    {"rmsnorm weight=bf16 rstd=fp32 N=", "x", "out"},
    {"layernorm_backward weight=bf16 grad_weight=fp32 grad_bias=bf16 N=", "grad_out", "grad_x"},
    {"softmax N=", "x", "out"},
    {"softmax_backward N=", "grad_out", "grad_x"},
    {"cross_entropy loss=fp32 V=", "x", "losses"},
    {"cross_entropy_backward V=", "x", "grad_x"},
    {"activation_backward activation=swiglu up=bf16 grad_up=bf16 N=", "grad_out", "grad_x"},
};

/* The choice made for the first call must not be reused for the second. */
static void a_misaligned_call_follows_an_aligned_one(void **state) {
  (void)state;
  const int widths[] = {1, 7, 1023, 3584};
  for (int w = 0; w < KILN_COUNT(widths); w++) {
    for (int i = 0; i < KILN_COUNT(calls); i++) {
      run_correctly("%s%d M=9 %s=dense", calls[i].call, widths[w], calls[i].input);
      run_correctly("%s%d M=9 %s=misaligned", calls[i].call, widths[w], calls[i].input);
    }
    run_correctly("%s%d M=9 weight=misaligned", calls[1].call, widths[w]);
  }
}

/* Nine rows of an odd width have every alignment against the weights. */
static void weights_are_cut_out_of_vectors_at_any_alignment(void **state) {
  (void)state;
  static const char *const changes[] = {"weight=bf16 bias=fp32,misaligned", "dtype=fp32 weight=fp32 bias=fp16"};
  for (int i = 0; i < KILN_COUNT(changes); i++) {
    run_correctly("layernorm M=9 N=263 %s", changes[i]);
    const kiln_define *define = kiln_last_artifact()->kernels[0].spec.defines;
    while (strcmp(define->name, "SHIFTED") != 0) define++;
    assert_int_equal(__builtin_popcount(define->value), 2);
  }
}

static void an_input_may_be_transposed(void **state) {
  (void)state;
  for (int i = 0; i < KILN_COUNT(calls); i++) run_correctly("%s128 M=2x5 %s=transposed", calls[i].call, calls[i].input);
}

/* As the gradient of a sum arrives. */
static void an_upstream_gradient_may_have_strides_of_0(void **state) {
  (void)state;
  static const row_call backward[] = {{"rmsnorm_backward M=2x3 N=96 weight=bf16", "grad_out", "grad_x"},
                                      {"softmax_backward M=2x3 N=96", "grad_out", "grad_x"},
                                      {"cross_entropy_backward M=2x3 V=96", "grad_losses", "grad_x"},
                                      {"activation_backward M=2x3 N=96 activation=gelu", "grad_out", "grad_x"},
                                      {"rotary_backward B=2 S=3 H=2 D=32 P=3 F=16", "grad_out", "grad_x"}};
  for (int i = 0; i < KILN_COUNT(backward); i++) {
    kiln_sample *dense = sample_of("%s dtype=fp32", backward[i].call);
    kiln_sample *repeated = sample_of("%s dtype=fp32", backward[i].call);
    kiln_tensor *grad = tensor_of(repeated, backward[i].input);
    SET(tensor_of(dense, backward[i].input), values_of(grad)[0]);
    for (int axis = 0; axis < grad->rank; axis++) grad->strides[axis] = 0;
    run(dense);
    run(repeated);
    expect_alike(tensor_of(repeated, backward[i].output), tensor_of(dense, backward[i].output), 1e-5);
  }
}

static void sliced_heads_leave_their_neighbours_alone(void **state) {
  (void)state;
  static const char *const pairs[][2] = {{"rmsnorm M=5x24 N=128 weight=bf16", "rmsnorm M=5x8 N=128 weight=bf16"},
                                         {"softmax M=5x24 N=128", "softmax M=5x8 N=128"},
                                         {"rotary B=1 S=5 H=24 P=5", "rotary B=1 S=5 H=8 P=5"}};
  for (int i = 0; i < KILN_COUNT(pairs); i++) {
    kiln_sample *wide = sample_of("%s", pairs[i][0]), *dense = sample_of("%s", pairs[i][1]);
    kiln_tensor *x = tensor_of(wide, "x"), *out = tensor_of(wide, "out"), whole = *out;
    int heads = x->rank - 2;
    *x = kiln_tensor_slice(*x, heads, 8, 8), *out = kiln_tensor_slice(whole, heads, 8, 8);
    set_values(tensor_of(dense, "x"), values_of(x), kiln_tensor_elements(x));
    run(wide);
    run(dense);
    expect_alike(out, tensor_of(dense, "out"), 0x1p-5);
    for (int first = 0; first < 24; first += 16) {
      kiln_tensor neighbours = kiln_tensor_slice(whole, heads, first, 8);
      EXPECT(&neighbours, 0, NAN);
    }
  }
}

static void a_row_stride_of_two_to_the_31_is_as_a_dense_copy(void **state) {
  (void)state;
  enum { ROW_BYTES = 256 };
  const uint64_t apart = 1ULL << 32;
  void *memory = NULL;
  if ((target()->arch && target()->memory_bytes < 2 * (int64_t)apart) ||
      kiln_allocate(device, apart + ROW_BYTES, &memory))
    skip();
  for (int i = 0; i < KILN_COUNT(calls); i++) {
    kiln_sample *dense = sample_of("%s128 M=2", calls[i].call), *sparse = sample_of("%s128 M=2", calls[i].call);
    kiln_tensor *input = tensor_of(sparse, calls[i].input);
    assert_ok(kiln_copy(memory, device, input->data, device, ROW_BYTES, NULL));
    assert_ok(kiln_copy((char *)memory + apart, device, (char *)input->data + ROW_BYTES, device, ROW_BYTES, NULL));
    input->data = memory, input->strides[0] = 1LL << 31;
    run(dense);
    run(sparse);
    expect_alike(tensor_of(sparse, calls[i].output), tensor_of(dense, calls[i].output), 0x1p-6);
  }
  kiln_free(device, memory);
}

static void no_rows_give_empty_results_and_zero_sums(void **state) {
  (void)state;
  for (int i = 0; i < KILN_COUNT(calls); i++) {
    kiln_sample *sample = sample_of("%s2520 M=3x0", calls[i].call);
    run(sample);
    assert_int_equal(kiln_tensor_elements(tensor_of(sample, calls[i].output)), 0);
    assert_ok(kiln_sample_verify(sample, UINT64_MAX));
  }
  kiln_sample *norm = sample_of("%s2520 M=3x0", calls[1].call);
  run(norm);
  EXPECT(tensor_of(norm, "grad_weight"), 0, 0);
  EXPECT(tensor_of(norm, "grad_bias"), 0, 0);

  kiln_sample *mean = sample_of("cross_entropy M=0 V=8 loss=fp32");
  kiln_sample *sum = sample_of("cross_entropy M=0 V=8 loss=fp32 reduction=sum");
  run(mean);
  run(sum);
  EXPECT(tensor_of(mean, "loss"), 0, NAN);
  EXPECT(tensor_of(sum, "loss"), 0, 0);
}

/* More rows than one block sums. */
static void the_mean_of_many_losses_takes_two_steps(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("cross_entropy M=16400 V=2 loss=fp32 total_weight=fp32 ignore_index=1");
  SET(tensor_of(sample, "x"), 3);
  SET(tensor_of(sample, "target"), 0, 0, 0, 1);
  run(sample);
  EXPECT(tensor_of(sample, "loss"), 1e-6, log(2));
  EXPECT(tensor_of(sample, "total_weight"), 0, 12300);
}

/* Rows of an odd width are each aligned differently. */
static void a_batch_invariant_row_is_the_same_anywhere(void **state) {
  (void)state;
  enum { WIDTH = 1023 };
  kiln_sample *sample = sample_of("softmax M=8 N=%d dtype=fp32", WIDTH);
  set_values(tensor_of(sample, "x"), values_of(tensor_of(sample, "x")), WIDTH);
  sample->call.options.determinism = KILN_BATCH_INVARIANT;
  run(sample);
  expect_values(tensor_of(sample, "out"), 0, values_of(tensor_of(sample, "out")), WIDTH);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_EVERY_TIER(a_misaligned_call_follows_an_aligned_one),
      ON_A_GPU(weights_are_cut_out_of_vectors_at_any_alignment),
      ON_EVERY_TIER(an_input_may_be_transposed),
      ON_EVERY_TIER(an_upstream_gradient_may_have_strides_of_0),
      ON_EVERY_TIER(sliced_heads_leave_their_neighbours_alone),
      ON_EVERY_TIER(a_row_stride_of_two_to_the_31_is_as_a_dense_copy),
      ON_EVERY_TIER(no_rows_give_empty_results_and_zero_sums),
      ON_THE_CPU(the_mean_of_many_losses_takes_two_steps),
      ON_A_GPU(the_mean_of_many_losses_takes_two_steps),
      ON_EVERY_TIER(a_batch_invariant_row_is_the_same_anywhere),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
