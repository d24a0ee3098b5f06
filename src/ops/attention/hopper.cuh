/* The loads and the two kinds of product of the three Hopper kernels. */
#ifndef KILN_OPS_ATTENTION_HOPPER_CUH
#define KILN_OPS_ATTENTION_HOPPER_CUH

#include "ops/attention/tiled.cuh"
#include "ptx/ring.cuh"
#include "ptx/tma.cuh"
#include "ptx/wgmma.cuh"

/* Where a ring's nth use is. */
DEVICE ring_position nth_use(u32 nth, u32 stages) {
  ring_position at = {nth % stages, nth / stages & 1};
  return at;
}

DEVICE void load_tile(u8 *tile, int rows, const tensor_map *map, mbarrier *full, int batch, int head, int token) {
  UNROLL for (int box = 0; box < BOXES; box++) {
    tma_load_4d(tile + box * rows * WIDTH, map, full, box * WIDTH / 2, token, head, batch);
  }
}

/* With the lower word hidden from it, the compiler steps through a tile in 32 bits, and not with 64-bit carries. */
DEVICE u64 describe(const u8 *tile, int box_bytes) {
  u64 descriptor = describe_tile(tile, WIDTH, box_bytes);
  u32 low = (u32)descriptor;
  wgmma_pin_words(&low, 1);
  return descriptor >> 32 << 32 | low;
}

/* Starts sums = a @ b', for 64 rows of a tile of `a_rows`, and all `n` rows of another. */
#define start_scores(n, sums, a, a_rows, b)                                          \
  do {                                                                               \
    u64 left = describe(a, 0), right = describe(b, 0);                               \
    wgmma_fence();                                                                   \
    UNROLL for (int byte = 0; byte < 2 * HEAD; byte += 32) {                         \
      int box = byte / WIDTH * WIDTH, inside = byte % WIDTH;                         \
      wgmma_shared(n, DTYPE, sums, descriptor_plus(left, box *(a_rows) + inside), 0, \
                   descriptor_plus(right, box *(n) + inside), 0, byte > 0);          \
    }                                                                                \
    wgmma_commit();                                                                  \
  } while (0)

/* Starts sums += weights @ b, for `n` channels of a tile of `rows`. */
#define start_mixing(n, sums, weights, b, rows)                                                                       \
  do {                                                                                                                \
    u64 right = describe(b, (rows)*WIDTH);                                                                            \
    wgmma_pin(sums, (n) / 2);                                                                                         \
    wgmma_pin_words(weights, (rows) / 4);                                                                             \
    wgmma_fence();                                                                                                    \
    UNROLL for (int mixed_row = 0; mixed_row < (rows); mixed_row += 16) {                                             \
      wgmma_registers(n, DTYPE, sums, (weights) + mixed_row / 4, descriptor_plus(right, mixed_row * WIDTH), 1, true); \
    }                                                                                                                 \
    wgmma_commit();                                                                                                   \
  } while (0)

#endif
