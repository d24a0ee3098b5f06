/* What ptx/tcgen05.cuh does, against layouts that are spelt out here, and what the simulator says of its misuse. The
 * simulator poses as sm_100 unless told otherwise. On such a GPU, the first tests would tie the twin to the hardware.
 */
#define _POSIX_C_SOURCE 200809L

#include "base/integer.h"
#include "device/tensor_map.h"
#include "ptx/probe.h"
#include "ptx/tensor_product.cuh"
#include "simulator/tensor_faults.cuh"

#include <stdlib.h>
#include <string.h>

enum { LANES = 128 };

static kiln_kernel_spec product_kernel(const char *entry, int blocks, int operand_bytes) {
  return (kiln_kernel_spec){.file = "ptx/tensor_product.cu",
                            .entry = entry,
                            .threads = 128,
                            .cluster = blocks,
                            .shared_bytes = (LANES + MAX_N) * DEPTH_BYTES + 24,
                            .defines = {{"OPERAND_BYTES", operand_bytes}}};
}

/* Fills `values`, which has K along its rows, and maps a copy of it or of its transpose. */
static void map_operand(tensor_map *map, float *values, const product_case *test, int side) {
  static float stored[MAX_N * DEPTH_BYTES];
  int dtype = test->dtypes[side], size = kiln_dtype_size(dtype), depth = DEPTH_BYTES / size;
  int extent = side ? test->n : test->blocks * LANES;
  bool transposed = test->transposed[side];
  probe_fill(values, extent * depth, side);
  for (int i = 0; i < extent * depth; i++) stored[transposed ? i % depth * extent + i / depth : i] = values[i];
  const int64_t shape[] = {1, transposed ? depth : extent, transposed ? extent : depth};
  kiln_tensor tensor = kiln_tensor_view(probe_upload_as(dtype, stored, extent * depth), dtype, 0, 3, shape);
  kiln_box box = {.rows = transposed ? depth : extent / test->blocks, .columns = test->width / size};
  assert_ok(kiln_tensor_map_encode(map, &tensor, box));
}

static void check_product(const probe *kernel, product_case test) {
  static float a[2 * LANES * DEPTH_BYTES], b[MAX_N * DEPTH_BYTES], out[2 * LANES * MAX_N];
  int depth = DEPTH_BYTES / kiln_dtype_size(test.dtypes[0]), count = test.blocks * LANES * test.n;
  probe_params params = {.in = probe_upload(&test, sizeof test), .out = probe_upload(NULL, count * sizeof(float))};
  map_operand(&params.maps[0], a, &test, 0);
  map_operand(&params.maps[1], b, &test, 1);
  assert_ok(probe_launch(kernel, test.blocks, &params, NULL));
  probe_download(out, params.out, count * sizeof(float));
  for (int index = 0; index < count; index++) {
    int thread = index / test.n, sixteen = index / (test.n / 2) % 2, i = index % (test.n / 2);
    int row = thread / 32 * 32 + sixteen * 16 + thread % 32 / 4 + (i & 2) * 4;
    int column = i / 4 * 8 + thread % 4 * 2 + (i & 1);
    float expected = 0;
    for (int k = 0; k < depth; k++) expected += a[row * depth + k] * b[column * depth + k];
    assert_same(out[index], expected, "%d blocks, n %d, width %d, transposed %d and %d, row %d, column %d", test.blocks,
                test.n, test.width, test.transposed[0], test.transposed[1], row, column);
  }
}

static void halves_are_read_in_both_majors_and_every_swizzle(void **state) {
  (void)state;
  probe_require(100);
  for (int blocks = 1; blocks <= 2; blocks++) {
    probe kernel = probe_load(product_kernel("tensor_product", blocks, 2));
    for (int i = 0; i < 12; i++) {
      int dtype = i % 3 ? KILN_BFLOAT16 : KILN_FLOAT16;
      check_product(&kernel, (product_case){blocks, 128, 32 << i / 4, {dtype, dtype}, {i & 1, i & 2}});
    }
    for (int n = 16; n <= MAX_N; n += 80)
      check_product(&kernel, (product_case){blocks, n, 128, {KILN_BFLOAT16, KILN_BFLOAT16}, {0, 0}});
  }
}

static void float8_mixes_its_formats_and_majors(void **state) {
  (void)state;
  probe_require(100);
  probe kernel = probe_load(product_kernel("tensor_product", 2, 1));
  for (int i = 0; i < 4; i++) {
    int a_dtype = KILN_FLOAT8_E4M3 + i / 2, b_dtype = KILN_FLOAT8_E4M3 + i % 2;
    check_product(&kernel, (product_case){2, 256, i ? 128 : 64, {a_dtype, b_dtype}, {i & 1, i < 2}});
  }
}

static void float32_is_multiplied_as_tf32(void **state) {
  (void)state;
  probe_require(100);
  probe kernel = probe_load(product_kernel("tensor_product", 1, 4));
  check_product(&kernel, (product_case){1, 64, 128, {KILN_FLOAT32, KILN_FLOAT32}, {0, 0}});
}

/* These are the bits that CUTLASS makes for the same tiles and products. */
static void descriptors_have_the_known_bits(void **state) {
  (void)state;
  probe_require(100);
  const u64 expected[] = {0x4000404000010000, 0x8000402000010000, 0xC000401000010000, 0x4000404002000000, 0x08400490,
                          0x10308010,         0x08040910,         0x10410410,         0x08208090};
  u64 out[KILN_COUNT(expected)];
  probe_params params = {.out = probe_upload(NULL, sizeof out)};
  probe_run(product_kernel("descriptors", 1, 2), 1, &params);
  probe_download(out, params.out, sizeof out);
  for (int i = 0; i < KILN_COUNT(expected); i++) assert_int_equal(out[i], expected[i]);
}

/* ---- Planted faults. Some would hang a GPU, so these run only on the simulator. ---- */

enum { LAUNCHES = 64 };

typedef struct {
  int planted;
  const char *symptom;
} planted_fault;

/* A race can show in more than one way, so this tries schedules until one gives the symptom. */
static bool shows(const probe *kernel, probe_params params, planted_fault fault) {
  params.values[0] = fault.planted;
  for (int launch = 0; launch < LAUNCHES; launch++) {
    kiln_status status = probe_launch(kernel, kernel->spec.cluster, &params, NULL);
    if (status != KILN_OK && strstr(kiln_last_error(), fault.symptom)) return true;
  }
  return false;
}

static void assert_caught(int blocks, const planted_fault *faults, int count) {
  static float values[FAULT_ROWS * FAULT_DEPTH];
  probe_require_simulator_as(100);
  probe_params params = {0};
  void *memory = probe_upload_as(KILN_BFLOAT16, values, KILN_COUNT(values));
  kiln_tensor tensor = kiln_tensor_view(memory, KILN_BFLOAT16, 0, 3, (int64_t[]){1, FAULT_ROWS, FAULT_DEPTH});
  assert_ok(kiln_tensor_map_encode(&params.maps[0], &tensor, (kiln_box){.rows = FAULT_ROWS, .columns = FAULT_DEPTH}));
  probe kernel = probe_load((kiln_kernel_spec){.file = "simulator/tensor_faults.cu",
                                               .entry = "tensor_faults",
                                               .threads = 6 * WARP,
                                               .cluster = blocks,
                                               .shared_bytes = 2 * FAULT_ROWS * FAULT_DEPTH * 2 + 64});
  assert_false(shows(&kernel, params, (planted_fault){SOUND, ""}));
  for (int i = 0; i < count; i++)
    if (!shows(&kernel, params, faults[i])) fail_msg("no launch said: %s", faults[i].symptom);
}

static void faults_of_one_block_fail_by_name(void **state) {
  (void)state;
  static const planted_fault faults[] = {
      {NEVER_ALLOCATED, "no tensor memory allocated"},
      {NEVER_FREED, "exits without freeing its tensor memory"},
      {ODD_ALLOCATION, "48 columns of tensor memory is not a power of two"},
      {ADDRESS_TAKEN_FOR_ZERO, "columns 0 to 15 of tensor memory, which block 0 has not allocated"},
      {FREED_EARLY, "tcgen05_free() takes tensor memory column 480, which a product is still writing"},
      {FOREIGN_LANES, "but its own are the two sixteens"},
      {HOPPER_DESCRIPTOR, "does not have 1 in bits 46 to 48"},
      {WRONG_SWIZZLE, "wrong swizzle: tcgen05_multiply() reads with 64 bytes"},
      {WRONG_KIND, "format 1 for operands of 4 bytes"},
      {UNORDERED_SHAPES, "has no order with it"},
      {STAGE_NOT_AWAITED, "a copy is still filling"},
      {STAGE_RELEASED_EARLY, "TMA load overwrites shared offset"},
      {SUMS_NOT_AWAITED, "wait for its commit first"},
      {SUMS_RELEASED_EARLY, "is still loading"},
      {COMMIT_BY_ANOTHER_LANE, "is still reading"},
      {LOAD_NOT_AWAITED, "a register is used before tcgen05_load_wait()"},
      {NO_FENCE_BEFORE, "has not called tcgen05_fence_before()"},
      {NO_FENCE_BEFORE_LOAD, "tcgen05_load() of tensor memory column 480 has no tcgen05_fence_after()"},
      {NO_FENCE_BEFORE_PRODUCT, "tcgen05_multiply() of tensor memory column 480 has no tcgen05_fence_after()"},
      {RING_NOT_DRAINED, "exits while a commit is on its way"},
  };
  assert_caught(1, faults, KILN_COUNT(faults));
}

static void faults_of_a_pair_fail_by_name(void **state) {
  (void)state;
  static const planted_fault faults[] = {
      {PEER_NOT_STARTED, "before a cluster barrier shows that both have started"},
      {MIXED_GROUPS, "is for 1 blocks, but the allocation was for 2"},
      {SECOND_BLOCK_ISSUES, "the second block of a pair issues a product"},
      {OWN_BARRIER_SIGNALLED, "deadlock"},
      {PEER_NOT_AWAITED, "of block 1 is still loading"},
  };
  assert_caught(2, faults, KILN_COUNT(faults));
}

int main(void) {
  setenv("KILN_SIMULATOR_GPU", "sm_100", 0);
  const struct CMUnitTest tests[] = {
      PROBE_TEST(halves_are_read_in_both_majors_and_every_swizzle),
      PROBE_TEST(float8_mixes_its_formats_and_majors),
      PROBE_TEST(float32_is_multiplied_as_tf32),
      PROBE_TEST(descriptors_have_the_known_bits),
      PROBE_TEST(faults_of_one_block_fail_by_name),
      PROBE_TEST(faults_of_a_pair_fail_by_name),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
