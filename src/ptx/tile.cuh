/* How matrix tiles lie in shared memory and in registers. Plain C.
 *
 * In shared memory a tile is one or more boxes, back to back. A box has rows of `width` bytes (32, 64 or 128) whose
 * 16-byte pieces are swizzled against bank conflicts, and starts on a multiple of 8 * width.
 *
 * In registers, each warp of a warpgroup holds 16 of a product's 64 rows. A lane holds two rows, 8 apart, and two
 * neighbouring columns in every 8, so four neighbouring lanes share a row. */
#ifndef KILN_PTX_TILE_CUH
#define KILN_PTX_TILE_CUH

#include "ptx/element.cuh"
#include "ptx/matrix.cuh"

/* Where a byte of a box really is. */
DEVICE int swizzle(int offset, int width) { return offset ^ (offset >> 7 & (width / 16 - 1)) << 4; }

/* Describes an operand to wgmma. `box_bytes` is the distance to the next box, for a transposed operand that is wider
 * than one. */
DEVICE u64 describe_tile(const void *tile, int width, int box_bytes) {
  u64 mode = width == 128 ? 1 : width == 64 ? 2 : 3;
  u32 low = (shared_address(tile) & 0x3FFFF) >> 4 | (u32)box_bytes >> 4 << 16;
  return mode << 62 | (u64)(8 * width >> 4) << 32 | low;
}

/* The same operand, `bytes` further on. Only the lower word can change. */
DEVICE u64 descriptor_plus(u64 descriptor, int bytes) {
  return descriptor >> 32 << 32 | ((u32)descriptor + ((u32)bytes >> 4));
}

/* Sum i of a lane is in its first (0) or second (1) row, and this many columns after the lane's first. */
DEVICE int sum_half(int i) { return i / 2 % 2; }
DEVICE int sum_column(int i) { return i / 4 * 8 + i % 2; }

/* The row, of its warp's 16, and the column of a lane's first sum. */
DEVICE int lane_row(void) { return thread_index() % WARP / 4; }
DEVICE int lane_column(void) { return thread_index() % 4 * 2; }

/* Rounds sums into words. Every four words are the register operand for 16 columns of a further product. */
DEVICE void pack_sums(u32 *words, const float *sums, int count, int dtype) {
  UNROLL for (int i = 0; i < count / 2; i++) words[i] = pack(dtype, sums[2 * i], sums[2 * i + 1]);
}

/* A warp writes its 16 rows of sums into a box, as many columns as fill its width. */
DEVICE void store_sums(void *box, int width, int dtype, const float *sums) {
  int lane = thread_index() % WARP;
  if (dtype == F32 || __CUDA_ARCH__ < 900) {
    UNROLL for (int i = 0; i < width / SIZE_OF(dtype) / 2; i += 2) {
      int offset = (lane_row() + 8 * sum_half(i)) * width + (lane_column() + sum_column(i)) * SIZE_OF(dtype);
      store_floats((char *)box + swizzle(offset, width), dtype, 0, sums + i, 2);
    }
    return;
  }
  UNROLL for (int i = 0; i < width / 32; i++) {
    u32 words[4];
    pack_sums(words, sums + 8 * i, 8, dtype);
    store_matrices((char *)box + swizzle(lane % 16 * width + 32 * i + lane / 16 * 16, width), words);
  }
}

#endif
