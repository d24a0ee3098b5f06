/* What tcgen05.cuh is told: addresses in tensor memory, and the descriptors of operands and products. Plain C. */
#ifndef KILN_PTX_TENSOR_MEMORY_CUH
#define KILN_PTX_TENSOR_MEMORY_CUH

#include "ptx/tcgen05.cuh"
#include "ptx/tile.cuh"

/* Row r of a block's sums is in lane r. */
enum { TENSOR_LANES = 128, TENSOR_COLUMNS = 512 };

DEVICE u32 tensor_address(u32 start, int lane, int column) { return start + ((u32)lane << 16) + (u32)column; }

/* As describe_tile(), with the mark of this generation. */
DEVICE u64 describe_operand(const void *tile, int width, int box_bytes) {
  return describe_tile(tile, width, box_bytes) | 1ULL << 46;
}

DEVICE u32 operand_format(int dtype) { return dtype == F32 ? 2 : dtype == BF16 || dtype == E5M2; }

/* A product with fp32 sums, of TENSOR_LANES rows for each block and `n` columns: a multiple of 8 * blocks, up to 256.
 * Float32 operands cannot be transposed. */
DEVICE u32 describe_product(int blocks, int n, int a_dtype, bool a_transposed, int b_dtype, bool b_transposed) {
  u32 formats = 1 << 4 | operand_format(a_dtype) << 7 | operand_format(b_dtype) << 10;
  u32 shape = (u32)n >> 3 << 17 | (u32)(blocks * TENSOR_LANES) >> 4 << 24;
  return formats | (u32)a_transposed << 15 | (u32)b_transposed << 16 | shape;
}

/* A warp reads 16 lanes by `columns`, a multiple of 16, into columns / 2 sums for each thread. */
DEVICE void read_tensor_sums(float *sums, u32 address, int columns) {
  warp_sync();
  UNROLL for (int column = 0; column < columns; column += 16)
      tcgen05_load(sums + column / 2, tensor_address(address, 0, column));
  tcgen05_load_wait();
}

#endif
