/* As test_ptx.c, for the instructions that sm_80 brought. */
#include "base/dtype.h"
#include "ptx/probe.h"

enum { M = 32, N = 24, A_WORDS = M / 4, B_WORDS = N / 4, MAX_DEPTH = 32 };

static void run(const char *entry, int a_dtype, int b_dtype, const probe_params *params) {
  kiln_kernel_spec spec = {.file = "ptx/warp_product.cu",
                           .entry = entry,
                           .threads = 32,
                           .shared_bytes = 1024,
                           .defines = {{"A_DTYPE", a_dtype}, {"B_DTYPE", b_dtype}}};
  probe_run(spec, 1, params);
}

/* Stores a lane's word of one half of the depth of `line`, times `factor`. */
static void store_word(u32 *word, int dtype, const float *line, int lane, int half, float factor) {
  int count = 4 / kiln_dtype_size(dtype);
  for (int i = 0; i < count; i++) kiln_store(word, dtype, i, factor * line[(4 * half + lane % 4) * count + i]);
}

/* `a` is multiplied by `factor` before it is stored, and the product must be `seen` times that of the integers. */
static void check_product(int a_dtype, int b_dtype, bool rounds, float factor, float seen) {
  float a[M][MAX_DEPTH], b[N][MAX_DEPTH], out[32][M / 16][N / 2];
  u32 words[32][A_WORDS + B_WORDS];
  probe_fill(a[0], M * MAX_DEPTH, 1);
  probe_fill(b[0], N * MAX_DEPTH, 2);
  for (int i = 0; i < M * MAX_DEPTH; i++) {
    float *value = &a[i / MAX_DEPTH][i % MAX_DEPTH];
    if (*value * *value == 9) *value = 1; /* so that all round alike */
  }
  for (int lane = 0; lane < 32; lane++) {
    for (int i = 0; i < A_WORDS; i++)
      store_word(&words[lane][i], a_dtype, a[i / 4 * 16 + i % 2 * 8 + lane / 4], lane, i / 2 % 2, factor);
    for (int i = 0; i < B_WORDS; i++)
      store_word(&words[lane][A_WORDS + i], b_dtype, b[i / 2 * 8 + lane / 4], lane, i % 2, 1);
  }
  probe_params params = {
      .in = probe_upload(words, sizeof words), .out = probe_upload(NULL, sizeof out), .values = {rounds}};
  run("multiply", a_dtype, b_dtype, &params);
  probe_download(out, params.out, sizeof out);
  for (int row = 0; row < M; row++) {
    for (int column = 0; column < N; column++) {
      float product = 0,
            sum = out[row % 8 * 4 + column % 8 / 2][row / 16][column / 8 * 4 + row / 8 % 2 * 2 + column % 2];
      for (int k = 0; k < 32 / kiln_dtype_size(a_dtype); k++) product += a[row][k] * b[column][k];
      assert_same(sum, 1 + 2 * seen * product, "%s by %s, row %d, column %d", kiln_dtype_name(a_dtype),
                  kiln_dtype_name(b_dtype), row, column);
    }
  }
}

static void a_warp_multiplies_halves(void **state) {
  (void)state;
  probe_require(80);
  check_product(KILN_FLOAT16, KILN_FLOAT16, false, 1, 1);
  check_product(KILN_BFLOAT16, KILN_BFLOAT16, false, 1, 1);
}

static void tf32_is_truncated_unless_it_is_rounded_first(void **state) {
  (void)state;
  probe_require(80);
  check_product(KILN_FLOAT32, KILN_FLOAT32, false, 1 + 0x3p-12F, 1);
  check_product(KILN_FLOAT32, KILN_FLOAT32, true, 1 + 0x3p-12F, 1 + 0x1p-10F);
}

static void a_warp_mixes_the_float8_formats(void **state) {
  (void)state;
  probe_require(89);
  for (int i = 0; i < 4; i++) check_product(KILN_FLOAT8_E4M3 + i / 2, KILN_FLOAT8_E4M3 + i % 2, false, 1, 1);
}

static void copies_are_padded_and_matrices_transposed(void **state) {
  (void)state;
  probe_require(80);
  u8 in[32][16], out[32][4][4];
  for (int i = 0; i < 32 * 16; i++) in[i / 16][i % 16] = (u8)(1 + i % 251);
  probe_params params = {.in = probe_upload(in, sizeof in), .out = probe_upload(NULL, sizeof out)};
  run("transpose", KILN_FLOAT16, KILN_FLOAT16, &params);
  probe_download(out, params.out, sizeof out);
  for (int lane = 0; lane < 32; lane++) {
    for (int i = 0; i < 16; i++) {
      int m = i / 4, row = 31 - (8 * m + lane % 4 * 2 + i / 2 % 2), byte = lane / 4 * 2 + i % 2;
      assert_same(out[lane][m][i % 4], byte < row % 17 ? in[row][byte] : 0, "lane %d, byte %d", lane, i);
    }
  }
}

static void sums_are_stored_in_a_box(void **state) {
  (void)state;
  probe_require(80);
  float in[32][8], out[16][16];
  for (int i = 0; i < 256; i++) in[i / 8][i % 8] = (float)i;
  probe_params params = {.in = probe_upload(in, sizeof in), .out = probe_upload(NULL, sizeof out)};
  run("store", KILN_BFLOAT16, KILN_BFLOAT16, &params);
  probe_download(out, params.out, sizeof out);
  for (int lane = 0; lane < 32; lane++)
    for (int i = 0; i < 8; i++)
      assert_same(out[lane / 4 + (i & 2) * 4][i / 4 * 8 + lane % 4 * 2 + i % 2], in[lane][i], "lane %d, sum %d", lane,
                  i);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      PROBE_TEST(a_warp_multiplies_halves),        PROBE_TEST(tf32_is_truncated_unless_it_is_rounded_first),
      PROBE_TEST(a_warp_mixes_the_float8_formats), PROBE_TEST(copies_are_padded_and_matrices_transposed),
      PROBE_TEST(sums_are_stored_in_a_box),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
