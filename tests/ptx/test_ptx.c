/* What each function of src/ptx/ does, against layouts that are spelt out here. This one program runs on the simulator
 * and on a GPU, so that the twins and the kernels cannot be wrong together. */
#include "base/integer.h"
#include "device/tensor_map.h"
#include "ptx/probe.h"

#include <math.h>
#include <string.h>

static const int widths[] = {32, 64, 128};

static kiln_kernel_spec threads_kernel(const char *entry) {
  return (kiln_kernel_spec){.file = "ptx/threads.cu", .entry = entry, .threads = 128, .shared_bytes = 256};
}

/* ---- Threads, numbers and atomics ---- */

static float sum_of_run(const float *values, int index, int length) {
  float sum = 0;
  for (int i = 0; i < length; i++) sum += values[index / length * length + i];
  return sum;
}

static void lanes_exchange_values(void **state) {
  (void)state;
  probe_require(75);
  float in[128], out[128][8];
  for (int i = 0; i < 128; i++) in[i] = (float)(i * 37 % 128 - 60);
  probe_params params = {.in = probe_upload(in, sizeof in), .out = probe_upload(NULL, sizeof out)};
  probe_run(threads_kernel("exchange"), 1, &params);
  probe_download(out, params.out, sizeof out);
  for (int i = 0; i < 128; i++) {
    u32 votes = 0;
    for (int lane = 0; lane < 32; lane++) votes |= (u32)(in[i / 32 * 32 + lane] > 0) << lane;
    float largest = fmaxf(fmaxf(in[i], in[i ^ 1]), fmaxf(in[i ^ 2], in[i ^ 3]));
    float expected[] = {in[i ^ 1],   in[i ^ 20],           in[i & ~31], votes & 0xFFFF,
                        votes >> 16, sum_of_run(in, i, 8), largest,     sum_of_run(in, i, 64)};
    for (int j = 0; j < 8; j++) assert_same(out[i][j], expected[j], "thread %d, result %d", i, j);
  }
}

static void a_named_barrier_hands_over(void **state) {
  (void)state;
  probe_require(75);
  float in[64], out[64];
  probe_fill(in, 64, 1);
  probe_params params = {.in = probe_upload(in, sizeof in), .out = probe_upload(NULL, sizeof out)};
  probe_run(threads_kernel("hand_over"), 1, &params);
  probe_download(out, params.out, sizeof out);
  for (int i = 0; i < 64; i++) assert_same(out[i], in[63 - i], "value %d", i);
}

static void packing_rounds_to_nearest_even(void **state) {
  (void)state;
  enum { COUNT = 4096 };
  probe_require(75);
  static float in[COUNT] = {0,     -0.0F,    INFINITY, -INFINITY, NAN,          65504,     65519.9F,
                            65520, 0x1p-24F, 0x1p-25F, 0x3p-25F,  0x1.ffep-15F, 0x1p-130F, 0x1.ffp127F};
  for (int i = 14; i < COUNT; i++) in[i] = ldexpf((float)(4096 + i * 1237 % 4096) * (i % 3 ? 1 : -1), i % 47 - 40);
  static struct {
    u16 packed[2];
    float unpacked[2];
  } out[COUNT / 2][2];
  probe_params params = {.in = probe_upload(in, sizeof in), .out = probe_upload(NULL, sizeof out)};
  probe_run(threads_kernel("convert"), COUNT / 2 / 128, &params);
  probe_download(out, params.out, sizeof out);
  for (int format = 0; format < 2; format++) {
    for (int i = 0; i < COUNT; i++) {
      int dtype = format ? KILN_BFLOAT16 : KILN_FLOAT16;
      u16 expected = 0, packed = out[i / 2][format].packed[i % 2];
      float unpacked = out[i / 2][format].unpacked[i % 2];
      if (isnan(in[i])) {
        assert_true(isnan(unpacked) && isnan(kiln_load(&packed, dtype, 0)));
        continue;
      }
      kiln_store(&expected, dtype, 0, in[i]);
      assert_same(packed, expected, "%a packed as %s", in[i], kiln_dtype_name(dtype));
      assert_same(unpacked, kiln_load(&expected, dtype, 0), "%a unpacked from %s", in[i], kiln_dtype_name(dtype));
    }
  }
}

static void float8_rounds_to_nearest_even_and_saturates(void **state) {
  (void)state;
  enum { COUNT = 4096 };
  probe_require(75);
  static float in[COUNT] = {0, -0.0F, INFINITY, -INFINITY, NAN, 448, 464, 465, 57344, 61440, 0x1p-10F, 0x3p-17F};
  for (int i = 12; i < COUNT; i++) in[i] = ldexpf((float)(64 + i * 37 % 64) * (i % 3 ? 1 : -1), i % 41 - 27);
  static struct {
    u8 packed[4];
    float unpacked[4];
  } out[COUNT / 4];
  probe_params params = {.in = probe_upload(in, sizeof in), .out = probe_upload(NULL, sizeof out)};
  for (int dtype = KILN_FLOAT8_E4M3; dtype <= KILN_FLOAT8_E5M2; dtype++) {
    kiln_kernel_spec spec = {.file = "ptx/formats.cu",
                             .entry = "narrow",
                             .threads = 128,
                             .defines = {{"A_DTYPE", dtype}, {"B_DTYPE", dtype}, {"N", 8}}};
    probe_run(spec, COUNT / 4 / 128, &params);
    probe_download(out, params.out, sizeof out);
    assert_true(out[2].unpacked[1] == kiln_fp8_largest(dtype) && isnan(out[1].unpacked[0]));
    for (int i = 0; i < COUNT; i++) {
      if (isnan(in[i])) continue;
      u8 expected = 0, packed = out[i / 4].packed[i % 4];
      float unpacked = out[i / 4].unpacked[i % 4];
      kiln_store(&expected, dtype, 0, in[i]);
      assert_same(packed, expected, "%a packed as %s", in[i], kiln_dtype_name(dtype));
      assert_same(unpacked, kiln_load(&expected, dtype, 0), "%a as %s", in[i], kiln_dtype_name(dtype));
    }
  }
}

static void approximations_are_close_and_flush(void **state) {
  (void)state;
  probe_require(75);
  float in[128] = {-140, 0x1p-130F}, out[128][2];
  for (int i = 2; i < 128; i++) in[i] = (float)i * 0.37F - 20;
  probe_params params = {.in = probe_upload(in, sizeof in), .out = probe_upload(NULL, sizeof out)};
  probe_run(threads_kernel("approximate"), 1, &params);
  probe_download(out, params.out, sizeof out);
  assert_true(out[0][0] == 0 && out[1][1] == INFINITY);
  for (int i = 2; i < 128; i++) {
    assert_true(fabs(out[i][0] / exp2((double)in[i]) - 1) < 0x1p-21);
    assert_true(fabs(out[i][1] * (double)in[i] - 1) < 0x1p-22);
  }
}

static void blocks_wait_for_each_other(void **state) {
  (void)state;
  probe_require(75);
  struct {
    u32 tickets, finished;
    float sum, seen[4];
  } out = {0};
  probe_params params = {.out = probe_upload(&out, sizeof out)};
  probe_run(threads_kernel("gather"), 4, &params);
  probe_download(&out, params.out, sizeof out);
  assert_int_equal(out.tickets, 4);
  for (int i = 0; i < 4; i++) assert_same(out.seen[i], 1 + 2 + 3 + 4, "the sum that ticket %d saw", i);
}

/* ---- ldmatrix and stmatrix ---- */

static void matrices_move_between_rows_and_lanes(void **state) {
  (void)state;
  probe_require(90);
  u32 in[128], loaded[128], stored[128];
  for (int i = 0; i < 128; i++) in[i] = (u32)(2 * i + 1) << 16 | 2 * i;
  probe_params params = {.in = probe_upload(in, sizeof in), .out = probe_upload(NULL, sizeof in)};
  kiln_kernel_spec spec = {.file = "ptx/matrices.cu", .entry = "load", .threads = 32, .shared_bytes = sizeof in};
  probe_run(spec, 1, &params);
  probe_download(loaded, params.out, sizeof in);
  spec.entry = "store";
  probe_run(spec, 1, &params);
  probe_download(stored, params.out, sizeof in);
  for (int lane = 0; lane < 32; lane++) {
    for (int m = 0; m < 4; m++) {
      int in_rows = (31 - (8 * m + lane / 4)) * 4 + lane % 4;
      assert_int_equal(loaded[4 * lane + m], in[in_rows]);
      assert_int_equal(stored[in_rows], in[4 * lane + m]);
    }
  }
}

/* ---- TMA. The tensor is 2 x 3 x 21 x 77, or its first 3 x 21 x 77, with rows 80 apart. ---- */

enum { ROWS = 21, COLUMNS = 77, PITCH = 80, ELEMENTS = 2 * 3 * ROWS * PITCH, BOX_ROWS = 16 };

typedef struct {
  int width, dtype, rank, cluster;
} box_case;

static int box_columns(box_case box) { return box.width / kiln_dtype_size(box.dtype); }

static kiln_kernel_spec box_kernel(const char *entry, box_case box) {
  return (kiln_kernel_spec){.file = "ptx/boxes.cu",
                            .entry = entry,
                            .threads = 32,
                            .cluster = box.cluster,
                            .shared_bytes = BOX_ROWS * box.width + 8,
                            .defines = {{"WIDTH", box.width}, {"DTYPE", box.dtype}, {"RANK", box.rank}}};
}

static void map_tensor(probe_params *params, void *data, box_case box) {
  const int64_t shape[] = {2, 3, ROWS, PITCH};
  kiln_tensor tensor = kiln_tensor_view(data, box.dtype, 0, box.rank, shape + 4 - box.rank);
  tensor.shape[box.rank - 1] = COLUMNS;
  assert_ok(kiln_tensor_map_encode(&params->maps[0], &tensor, (kiln_box){BOX_ROWS / box.cluster, box_columns(box)}));
}

/* The index in the tensor of an element of the box at `at`; -1 if it is outside. */
static int tensor_index(const int *at, int rank, int row, int column, int columns) {
  int x = at[0] + column, y = at[1] + row, plane = at[2] + (rank == 4 ? 3 * at[3] : 0);
  return x < 0 || x >= columns || y < 0 || y >= ROWS || at[2] >= 3 ? -1 : (plane * ROWS + y) * PITCH + x;
}

/* Inside, over the far edges, wholly outside, and over the near edges, which only a load may be. */
static const int corners[][4] = {{8, 2, 1, 1}, {72, 12, 2, 0}, {0, 0, 3, 1}, {-8, -3, 0, 1}};

static void check_loads(box_case box) {
  static float tensor[ELEMENTS], out[2 * BOX_ROWS * 64];
  for (int i = 0; i < ELEMENTS; i++) tensor[i] = (float)(1 + i % 251);
  int columns = box_columns(box), per_piece = 16 / kiln_dtype_size(box.dtype), count = box.cluster * BOX_ROWS * columns;
  probe_params params = {.out = probe_upload(NULL, sizeof out)};
  map_tensor(&params, probe_upload_as(box.dtype, tensor, ELEMENTS), box);
  probe kernel = probe_load(box_kernel("load", box));
  for (int corner = 0; corner < KILN_COUNT(corners); corner++) {
    memcpy(params.values, corners[corner], sizeof params.values);
    assert_ok(probe_launch(&kernel, box.cluster, &params, NULL));
    probe_download_as(out, box.dtype, params.out, count);
    for (int i = 0; i < count; i++) {
      /* A row's 16-byte pieces are permuted by the number of the 128-byte line that it is in. */
      int row = i / columns % BOX_ROWS, line = row * box.width / 128 % (box.width / 16);
      int index = tensor_index(params.values, box.rank, row, i % columns ^ line * per_piece, COLUMNS);
      assert_same(out[i], index < 0 ? 0 : tensor[index], "width %d, corner %d, element %d", box.width, corner, i);
    }
  }
}

static void tma_loads_swizzle_and_fill_with_zeros(void **state) {
  (void)state;
  probe_require(90);
  for (int i = 0; i < 3; i++) {
    check_loads((box_case){widths[i], KILN_BFLOAT16, 3, 1});
    check_loads((box_case){widths[i], KILN_FLOAT32, 4, 1});
  }
}

static void tma_multicasts_to_a_cluster(void **state) {
  (void)state;
  probe_require(90);
  for (int i = 0; i < 3; i++) check_loads((box_case){widths[i], KILN_FLOAT16, 3, 2});
}

static void check_stores(box_case box) {
  static float in[BOX_ROWS * 64], expected[ELEMENTS], tensor[ELEMENTS];
  int columns = box_columns(box);
  for (int i = 0; i < BOX_ROWS * columns; i++) in[i] = (float)(1 + i % 251);
  for (int i = 0; i < ELEMENTS; i++) expected[i] = -1;
  void *memory = probe_upload_as(box.dtype, expected, ELEMENTS);
  probe_params params = {.in = probe_upload(in, sizeof in)};
  map_tensor(&params, memory, box);
  probe kernel = probe_load(box_kernel("store", box));
  for (int corner = 0; corner < KILN_COUNT(corners) - 1; corner++) {
    memcpy(params.values, corners[corner], sizeof params.values);
    assert_ok(probe_launch(&kernel, 1, &params, NULL));
    for (int i = 0; i < BOX_ROWS * columns; i++) {
      /* A store runs on to the end of a row's last 16 bytes. */
      int index = tensor_index(params.values, box.rank, i / columns, i % columns, PITCH);
      if (index >= 0) expected[index] = in[i];
    }
  }
  probe_download_as(tensor, box.dtype, memory, ELEMENTS);
  for (int i = 0; i < ELEMENTS; i++)
    assert_same(tensor[i], expected[i], "width %d, row %d, column %d", box.width, i / PITCH, i % PITCH);
}

static void tma_stores_sums_and_clips(void **state) {
  (void)state;
  probe_require(90);
  for (int i = 0; i < 3; i++) {
    check_stores((box_case){widths[i], KILN_FLOAT32, 3, 1});
    check_stores((box_case){widths[i], KILN_BFLOAT16, 3, 1});
  }
}

/* ---- wgmma ---- */

enum { M = 64, DEPTH = 64, B_COLUMNS = 256 };

typedef struct {
  int width, dtype, n, first;
  bool a_in_registers, a_transposed, b_transposed;
} product_case;

/* Fills `values`, which has DEPTH along its rows, and maps a copy of it or of its transpose. */
static void map_operand(tensor_map *map, float *values, int extent, bool transposed, product_case product) {
  static float stored[B_COLUMNS * DEPTH];
  probe_fill(values, extent * DEPTH, extent);
  for (int i = 0; i < extent * DEPTH; i++) stored[transposed ? i % DEPTH * extent + i / DEPTH : i] = values[i];
  const int64_t shape[] = {1, transposed ? DEPTH : extent, transposed ? extent : DEPTH};
  kiln_tensor tensor =
      kiln_tensor_view(probe_upload_as(product.dtype, stored, extent * DEPTH), product.dtype, 0, 3, shape);
  assert_ok(kiln_tensor_map_encode(map, &tensor, (kiln_box){(int)shape[1], product.width / 2}));
}

static void check_product(product_case product) {
  static float a[M * DEPTH], b[B_COLUMNS * DEPTH], out[M * B_COLUMNS];
  probe_params params = {.out = probe_upload(NULL, sizeof out)};
  map_operand(&params.maps[0], a, M, product.a_transposed, product);
  map_operand(&params.maps[1], b, B_COLUMNS, product.b_transposed, product);
  params.in = probe_upload(a, sizeof a);
  kiln_kernel_spec spec = {.file = "ptx/product.cu",
                           .entry = "product",
                           .threads = 128,
                           .shared_bytes = 2 * (M + B_COLUMNS) * DEPTH + 8,
                           .defines = {{"WIDTH", product.width},
                                       {"DTYPE", product.dtype},
                                       {"N", product.n},
                                       {"FIRST", product.first},
                                       {"A_IN_REGISTERS", product.a_in_registers},
                                       {"A_TRANSPOSED", product.a_transposed},
                                       {"B_TRANSPOSED", product.b_transposed}}};
  probe_run(spec, 1, &params);
  probe_download(out, params.out, sizeof(float) * M * product.n);
  for (int index = 0; index < M * product.n; index++) {
    int thread = index / (product.n / 2), i = index % (product.n / 2);
    int row = thread / 32 * 16 + thread % 32 / 4 + (i & 2) * 4, column = i / 4 * 8 + thread % 4 * 2 + (i & 1);
    float expected = 0;
    for (int k = 0; k < DEPTH; k++) expected += a[row * DEPTH + k] * b[(product.first + column) * DEPTH + k];
    assert_same(out[index], expected, "width %d, n %d, transposed %d and %d, row %d, column %d", product.width,
                product.n, product.a_transposed, product.b_transposed, row, column);
  }
}

static void wgmma_reads_both_majors_in_every_swizzle(void **state) {
  (void)state;
  probe_require(90);
  for (int i = 0; i < 12; i++)
    check_product((product_case){widths[i / 4], i % 3 ? KILN_BFLOAT16 : KILN_FLOAT16, 128, 64, false, i & 1, i & 2});
}

static void wgmma_takes_a_in_registers(void **state) {
  (void)state;
  probe_require(90);
  for (int i = 0; i < 6; i++)
    check_product((product_case){widths[i / 2], i % 3 ? KILN_FLOAT16 : KILN_BFLOAT16, 128, 0, true, false, i & 1});
}

static void wgmma_has_any_width_and_starts_inside_a_box(void **state) {
  (void)state;
  probe_require(90);
  static const int n_and_first[][2] = {{8, 24}, {32, 96}, {72, 128}, {256, 0}};
  for (int i = 0; i < 8; i++)
    check_product(
        (product_case){128, KILN_BFLOAT16, n_and_first[i / 2][0], n_and_first[i / 2][1], false, false, i & 1});
}

/* `a` is multiplied by `factor` before it is stored, and the product must be `seen` times that of the integers. */
static void check_format(int a_dtype, int b_dtype, int n, bool tf32, float factor, float seen) {
  static float values[2][B_COLUMNS * 128], stored[B_COLUMNS * 128], out[M * B_COLUMNS];
  int depth = 128 / kiln_dtype_size(a_dtype);
  probe_params params = {.out = probe_upload(NULL, sizeof out)};
  for (int side = 0; side < 2; side++) {
    int rows = side ? n : M, dtype = side ? b_dtype : a_dtype;
    probe_fill(values[side], rows * depth, side);
    for (int i = 0; i < rows * depth; i++) {
      if (fabsf(values[side][i]) == 3) values[side][i] = 1; /* so that all round alike */
      stored[i] = values[side][i] * (side ? 1 : factor);
    }
    kiln_tensor tensor =
        kiln_tensor_view(probe_upload_as(dtype, stored, rows * depth), dtype, 0, 3, (int64_t[]){1, rows, depth});
    assert_ok(kiln_tensor_map_encode(&params.maps[side], &tensor, (kiln_box){rows, depth, tf32}));
  }
  kiln_kernel_spec spec = {.file = "ptx/formats.cu",
                           .entry = "product",
                           .threads = 128,
                           .shared_bytes = (M + n) * 128 + 8,
                           .defines = {{"A_DTYPE", a_dtype}, {"B_DTYPE", b_dtype}, {"N", n}}};
  probe_run(spec, 1, &params);
  probe_download(out, params.out, sizeof(float) * M * n);
  for (int index = 0; index < M * n; index++) {
    int thread = index / (n / 2), i = index % (n / 2);
    int row = thread / 32 * 16 + thread % 32 / 4 + (i & 2) * 4, column = i / 4 * 8 + thread % 4 * 2 + (i & 1);
    float expected = 0;
    for (int k = 0; k < depth; k++) expected += values[0][row * depth + k] * values[1][column * depth + k];
    assert_same(out[index], expected * seen, "%s by %s, row %d, column %d", kiln_dtype_name(a_dtype),
                kiln_dtype_name(b_dtype), row, column);
  }
}

static void wgmma_mixes_the_float8_formats(void **state) {
  (void)state;
  probe_require(90);
  for (int i = 0; i < 4; i++) check_format(KILN_FLOAT8_E4M3 + i / 2, KILN_FLOAT8_E4M3 + i % 2, 32 << i, false, 1, 1);
}

static void tf32_is_truncated_unless_tma_rounds_it(void **state) {
  (void)state;
  probe_require(90);
  check_format(KILN_FLOAT32, KILN_FLOAT32, 128, false, 1 + 0x3p-12F, 1);
  check_format(KILN_FLOAT32, KILN_FLOAT32, 128, true, 1 + 0x3p-12F, 1 + 0x1p-10F);
}

/* ---- Clusters ---- */

static void blocks_reach_their_peers(void **state) {
  (void)state;
  enum { BLOCKS = 8, SIZE = 4 };
  probe_require(90);
  u32 out[BLOCKS][32][5];
  probe_params params = {.out = probe_upload(NULL, sizeof out)};
  kiln_kernel_spec spec = {
      .file = "ptx/peers.cu", .entry = "peers", .threads = 32, .cluster = SIZE, .shared_bytes = 1024};
  probe_run(spec, BLOCKS, &params);
  probe_download(out, params.out, sizeof out);
  for (u32 block = 0; block < BLOCKS; block++) {
    for (u32 lane = 0; lane < 32; lane++) {
      u32 rank = block % SIZE, first = 100 * (block - rank) + lane;
      u32 previous = first + 100 * ((rank + SIZE - 1) % SIZE);
      u32 expected[] = {rank, previous, previous + 1000, previous + 2000, previous + 3000};
      assert_memory_equal(out[block][lane], expected, sizeof expected);
    }
  }
}

static void runs_of_bytes_are_loaded_and_sent(void **state) {
  (void)state;
  probe_require(90);
  u32 in[2 * 32], out[2][3][32];
  for (u32 i = 0; i < 2 * 32; i++) in[i] = 1000 + i;
  probe_params params = {.in = probe_upload(in, sizeof in), .out = probe_upload(NULL, sizeof out)};
  kiln_kernel_spec spec = {.file = "ptx/runs.cu", .entry = "runs", .threads = 32, .cluster = 2, .shared_bytes = 1024};
  probe_run(spec, 2, &params);
  probe_download(out, params.out, sizeof out);
  for (u32 rank = 0; rank < 2; rank++) {
    const u32 firsts[] = {in[32 * rank], 0, 100};
    for (u32 i = 0; i < 3 * 32; i++) assert_int_equal(out[rank][i / 32][i % 32], firsts[i / 32] + i % 32);
  }
}

static void runs_of_floats_are_stored_and_added(void **state) {
  (void)state;
  probe_require(90);
  float out[64];
  for (int i = 0; i < 64; i++) out[i] = 100;
  probe_params params = {.out = probe_upload(out, sizeof out)};
  probe_run((kiln_kernel_spec){.file = "ptx/sums.cu", .entry = "sums", .threads = 32, .shared_bytes = 128}, 1, &params);
  probe_download(out, params.out, sizeof out);
  for (int i = 0; i < 64; i++) assert_int_equal((int)out[i], (i < 32 ? i : 100) + (i >= 16 && i < 48 ? i - 16 : 0));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      PROBE_TEST(lanes_exchange_values),
      PROBE_TEST(a_named_barrier_hands_over),
      PROBE_TEST(packing_rounds_to_nearest_even),
      PROBE_TEST(float8_rounds_to_nearest_even_and_saturates),
      PROBE_TEST(approximations_are_close_and_flush),
      PROBE_TEST(blocks_wait_for_each_other),
      PROBE_TEST(matrices_move_between_rows_and_lanes),
      PROBE_TEST(tma_loads_swizzle_and_fill_with_zeros),
      PROBE_TEST(tma_multicasts_to_a_cluster),
      PROBE_TEST(tma_stores_sums_and_clips),
      PROBE_TEST(wgmma_reads_both_majors_in_every_swizzle),
      PROBE_TEST(wgmma_takes_a_in_registers),
      PROBE_TEST(wgmma_has_any_width_and_starts_inside_a_box),
      PROBE_TEST(wgmma_mixes_the_float8_formats),
      PROBE_TEST(tf32_is_truncated_unless_tma_rounds_it),
      PROBE_TEST(blocks_reach_their_peers),
      PROBE_TEST(runs_of_floats_are_stored_and_added),
      PROBE_TEST(runs_of_bytes_are_loaded_and_sent),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
