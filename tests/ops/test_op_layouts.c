/* Awkward views and sizes. A view must give what a dense copy of it gives. */
#include "ops/fixture.h"

#include <math.h>
#include <stdio.h>

static const char *const calls[] = {
    "add N=3x5x8 dtype=fp32",
    "convert N=3x5x8 x=fp32 out=fp32",
    "embedding B=3 S=5 V=7 P=6 D=8 dtype=fp32 position_weight=fp32",
    "layernorm M=3x5 N=16 dtype=fp32 weight=fp32 bias=fp32 residual=fp32 mask=bool sum=fp32",
    "gemm B=2 M=5 N=8 K=16 dtype=fp32 bias=fp32 c=fp32",
    "attention B=2 S=5 T=7 H=4 G=2 D=8 dtype=fp32 mask=bool lse=fp32 causal=1",
};
static const double float32_noise = 1e-5;

/* Runs `odd`, and `dense` on the same values. */
static void expect_as_dense(kiln_sample *odd, kiln_sample *dense, double atol) {
  const kiln_operation *operation = odd->call.operation;
  for (int i = 0; i < operation->field_count; i++) {
    const kiln_tensor *input = tensor_of(odd, operation->fields[i].name);
    if (operation->fields[i].type == KILN_FIELD_INPUT && kiln_tensor_present(input))
      set_values(tensor_of(dense, operation->fields[i].name), values_of(input), kiln_tensor_elements(input));
  }
  run(odd);
  run(dense);
  for (int i = 0; i < operation->field_count; i++) {
    const char *name = operation->fields[i].name;
    if (operation->fields[i].type == KILN_FIELD_OUTPUT && kiln_tensor_present(tensor_of(odd, name)))
      expect_alike(tensor_of(odd, name), tensor_of(dense, name), atol);
  }
}

static void each_layout_is_as_a_dense_copy(void **state) {
  (void)state;
  static const char *const layouts[] = {"transposed,padded", "permuted,strided", "misaligned,broadcast"};
  for (int i = 0; i < KILN_COUNT(calls); i++)
    for (int j = 0; j < KILN_COUNT(layouts); j++) {
      kiln_recipe recipe = recipe_of(calls[i]);
      char words[512];
      int length = snprintf(words, sizeof words, "%s", calls[i]);
      for (int f = 0; f < recipe.operation->field_count; f++) {
        const kiln_field *field = &recipe.operation->fields[f];
        if (recipe.fields[f].dtype)
          length += snprintf(words + length, sizeof words - length, " %s=%s", field->name,
                             field->type == KILN_FIELD_OUTPUT && j == 2 ? "misaligned" : layouts[j]);
      }
      kiln_sample *odd = sample_of("%s", words);
      expect_as_dense(odd, sample_of("%s", calls[i]), float32_noise);
      assert_ok(kiln_sample_verify(odd, UINT64_MAX));
    }
}

static void negative_strides_are_as_a_dense_copy(void **state) {
  (void)state;
  for (int i = 0; i < KILN_COUNT(calls); i++) {
    kiln_sample *odd = sample_of("%s", calls[i]);
    const kiln_operation *operation = odd->call.operation;
    for (int f = 0; f < operation->field_count; f++) {
      kiln_tensor *tensor = tensor_of(odd, operation->fields[f].name);
      if (!kiln_field_is_tensor(&operation->fields[f]) || !kiln_tensor_present(tensor)) continue;
      int axis = f % tensor->rank;
      tensor->data = kiln_tensor_slice(*tensor, axis, tensor->shape[axis] - 1, 1).data;
      tensor->strides[axis] *= -1;
    }
    expect_as_dense(odd, sample_of("%s", calls[i]), float32_noise);
  }
}

/* The choice made for the first call must not be reused for the others. */
static void a_misaligned_call_follows_an_aligned_one(void **state) {
  (void)state;
  const int widths[] = {1, 7, 1023, 3584};
  for (int i = 0; i < KILN_COUNT(widths); i++) {
    run_correctly("layernorm M=3 N=%d weight=bf16", widths[i]);
    run_correctly("layernorm M=3 N=%d weight=bf16 x=misaligned", widths[i]);
    run_correctly("layernorm M=3 N=%d weight=bf16 weight=misaligned", widths[i]);
  }
  const char *const changes[] = {"", "a=misaligned", "b=transposed,misaligned", "bias=misaligned", "out=misaligned"};
  for (int i = 0; i < KILN_COUNT(changes); i++) run_correctly("gemm M=9 N=24 K=40 bias=bf16 %s", changes[i]);
  run_correctly("attention B=1 S=9 T=9 H=1 G=1 D=64");
  run_correctly("attention B=1 S=9 T=9 H=1 G=1 D=64 k=misaligned");
  run_correctly("add N=1024");
  run_correctly("add N=1024 b=misaligned");
}

static void sliced_heads_leave_their_neighbours_alone(void **state) {
  (void)state;
  kiln_sample *wide = sample_of("attention B=1 S=5 T=5 H=24 G=24 D=128");
  const kiln_tensor packed = *tensor_of(wide, "q"), out = *tensor_of(wide, "out");
  *tensor_of(wide, "q") = kiln_tensor_slice(packed, 2, 0, 8);
  *tensor_of(wide, "k") = kiln_tensor_slice(packed, 2, 8, 8);
  *tensor_of(wide, "v") = kiln_tensor_slice(packed, 2, 16, 8);
  *tensor_of(wide, "out") = kiln_tensor_slice(out, 2, 8, 8);
  expect_as_dense(wide, sample_of("attention B=1 S=5 T=5 H=8 G=8 D=128"), 0);
  for (int first = 0; first < 24; first += 16) {
    kiln_tensor neighbours = kiln_tensor_slice(out, 2, first, 8);
    EXPECT(&neighbours, 0, NAN);
  }
}

/* Moves the second row of a tensor whose last dimensions are [2, 128] to 2^31 elements after the first. */
static void spread(kiln_tensor *tensor, char *memory) {
  enum { ROW_BYTES = 256 };
  assert_ok(kiln_copy(memory, device, tensor->data, device, ROW_BYTES, NULL));
  assert_ok(kiln_copy(memory + (1LL << 32), device, (char *)tensor->data + ROW_BYTES, device, ROW_BYTES, NULL));
  tensor->data = memory;
  tensor->strides[tensor->rank - 2] = 1LL << 31;
}

static void a_row_stride_of_two_to_the_31_is_as_a_dense_copy(void **state) {
  (void)state;
  static const struct {
    const char *call, *input;
  } rows[] = {{"add N=2x128", "a"},
              {"convert N=2x128", "x"},
              {"layernorm M=2 N=128", "x"},
              {"gemm M=2 N=128 K=128", "a"},
              {"linear M=2 K=128 H=256 activation=swiglu", "x"},
              {"attention B=1 S=1 T=9 H=2 G=2 D=128", "q"}};
  const uint64_t bytes = (1ULL << 32) + 1024;
  void *memory = NULL;
  if ((target()->arch && target()->memory_bytes < 2 * (int64_t)bytes) || kiln_allocate(device, bytes, &memory)) skip();
  for (int i = 0; i < KILN_COUNT(rows); i++) {
    kiln_sample *dense = sample_of("%s", rows[i].call), *sparse = sample_of("%s", rows[i].call);
    kiln_tensor *out = tensor_of(sparse, "out");
    spread(tensor_of(sparse, rows[i].input), memory);
    spread(out, (char *)memory + 512);
    run(dense);
    run(sparse);
    for (int row = 0; row < 2; row++) {
      kiln_tensor found = kiln_tensor_slice(*out, out->rank - 2, row, 1);
      kiln_tensor expected = kiln_tensor_slice(*tensor_of(dense, "out"), out->rank - 2, row, 1);
      expect_alike(&found, &expected, 0x1p-6);
    }
  }
  kiln_free(device, memory);
}

/* That is more than a grid's second or third dimension holds. */
static void attention_takes_a_batch_of_65536(void **state) {
  (void)state;
  if (device != KILN_CPU && target()->sm_count < 16) skip(); /* the simulator would take minutes */
  run_correctly("attention B=65536 S=1 T=2 H=1 G=1 D=%d", device == KILN_CPU ? 8 : 64);
}

static void empty_calls_succeed_and_write_nothing(void **state) {
  (void)state;
  static const char *const empty[] = {"add N=3x0x2520",
                                      "convert N=0",
                                      "embedding B=3 S=0 V=4 D=8",
                                      "layernorm M=3x0 N=2520 weight=bf16",
                                      "layernorm M=3 N=0",
                                      "gemm M=0 N=8 K=8",
                                      "gemm M=8 N=0 K=8",
                                      "gemm B=0 M=8 N=8 K=8",
                                      "attention B=2 S=0 T=5 H=2 G=2 D=64",
                                      "attention B=0 S=5 T=5 H=2 G=2 D=64"};
  for (int i = 0; i < KILN_COUNT(empty); i++) {
    kiln_sample *sample = sample_of("%s", empty[i]);
    assert_int_equal(kiln_tensor_elements(tensor_of(sample, "out")), 0);
    run(sample);
    assert_ok(kiln_sample_verify(sample, UINT64_MAX));
  }
}

static void an_empty_sum_leaves_the_epilogue(void **state) {
  (void)state;
  kiln_sample *sample = sample_of("gemm M=3 N=8 K=0 bias=bf16 c=bf16 beta=2");
  SET(tensor_of(sample, "bias"), 1, 2);
  SET(tensor_of(sample, "c"), 10);
  run(sample);
  EXPECT(tensor_of(sample, "out"), 0, 21, 22);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_EVERY_TIER(each_layout_is_as_a_dense_copy),
      ON_EVERY_TIER(negative_strides_are_as_a_dense_copy),
      ON_A_GPU(a_misaligned_call_follows_an_aligned_one),
      ON_EVERY_TIER(sliced_heads_leave_their_neighbours_alone),
      ON_EVERY_TIER(a_row_stride_of_two_to_the_31_is_as_a_dense_copy),
      ON_EVERY_TIER(attention_takes_a_batch_of_65536),
      ON_EVERY_TIER(empty_calls_succeed_and_write_nothing),
      ON_EVERY_TIER(an_empty_sum_leaves_the_epilogue),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
