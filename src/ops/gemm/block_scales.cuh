/* The scales of fp8 operands that change along K. Whoever includes this first gives SLABS and SLAB, as for finish.cuh.
 */
#ifndef KILN_OPS_GEMM_BLOCK_SCALES_CUH
#define KILN_OPS_GEMM_BLOCK_SCALES_CUH

#include "ops/gemm/epilogue.cuh"
#include "ops/gemm/tiles.cuh"
#include "ptx/tile.cuh"

/* One step's block scales for a lane's rows. A warp's columns lie within one block. */
typedef struct {
  float rows[SLABS][2], columns;
} block_scales;

DEVICE block_scales load_block_scales(const gemm_params *p, place at, int step) {
  const gemm_matrix *a = &p->block_scale_a, *b = &p->block_scale_b;
  int k_block = (int)((u32)step / (GEMM_SCALE_BLOCK / STEP_BYTES));
  block_scales scales;
  UNROLL for (int i = 0; i < 2 * SLABS; i++) {
    int row = min_int(at.row + i / 2 * SLAB + i % 2 * 8 + lane_row(), p->order.m - 1);
    scales.rows[i / 2][i % 2] = BLOCK_SCALE_A ? load_float(a->data, F32, matrix_offset(a, 0, row, k_block)) : 1;
  }
  int block = min_int(at.column, p->order.n - 1) / GEMM_SCALE_BLOCK;
  scales.columns = BLOCK_SCALE_B ? load_float(b->data, F32, matrix_offset(b, 0, block, k_block)) : 1;
  return scales;
}

#endif
