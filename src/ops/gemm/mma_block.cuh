/* The shape of a block of the mma.sync GEMM, and how its operands lie in a stage: as boxes.cuh would leave them. */
#ifndef KILN_OPS_GEMM_MMA_BLOCK_CUH
#define KILN_OPS_GEMM_MMA_BLOCK_CUH

#include "ops/gemm/mma_params.cuh"
#include "ops/gemm/tiles.cuh"
#include "ptx/staging.cuh"

enum {
  WARPS = THREADS / WARP,
  SLICES = STEP_BYTES / 32, /* of a step: what one instruction takes of K */

  /* A warp's share of a tile. */
  SLAB = WARP_ROWS,
  SLABS = 1, /* that the shared headers are given at a time */
  WARP_SLABS = TILE_M / (WARPS / WARPS_N) / SLAB,
  WARP_COLUMNS = COLUMNS / WARPS_N,
  SUMS = PRODUCTS * WARP_COLUMNS / 2, /* for each thread and slab */
  WIDE_WARPS = WARP_SLABS * SUMS > GEMM_MMA_FEW_SUMS,

  /* The operands are numbered: a, b and perhaps b_up. Their lines are the result's rows or columns. */
  A = 0,
  B = 1,
  OPERANDS = 1 + PRODUCTS,
  A_BYTES = GEMM_MMA_LINES(TILE_M, A_TRANSPOSED) * STEP_BYTES,
  B_BYTES = GEMM_MMA_LINES(COLUMNS, B_TRANSPOSED) * STEP_BYTES,
  BOX_BYTES = GEMM_SLAB * STEP_BYTES, /* of a transposed one */
  A_BOXES = A_TRANSPOSED ? A_BYTES / BOX_BYTES : 1,
  B_BOXES = B_TRANSPOSED ? B_BYTES / BOX_BYTES : 1
};

typedef union {
  u8 operands[A_BYTES + PRODUCTS * B_BYTES];
  u8 out[WARPS][1][WARP_ROWS * 128];
} stage_storage;

typedef struct {
  stage_storage stages[STAGES];
  mbarrier full[STAGES];
} storage;
STATIC_ASSERT(sizeof(storage) <= SHARED_BYTES, "shared memory");

DEVICE int lines_of(int operand) { return operand == A ? TILE_M : COLUMNS; }
DEVICE bool is_transposed(int operand) { return operand == A ? A_TRANSPOSED : B_TRANSPOSED; }
DEVICE int start_in_stage(int operand) { return operand == A ? 0 : A_BYTES + (operand - B) * B_BYTES; }

/* If the compiler saw through this sum, it would keep a register for each constant that is added to it. */
DEVICE int offset_in_ring(int stage, int offset) { return (int)opaque(stage * sizeof(stage_storage) + offset); }

DEVICE int box_count(int operand) { return operand == A ? A_BOXES : B_BOXES; }
DEVICE int box_rows(int operand) { return is_transposed(operand) ? TILE_K : lines_of(operand); }
DEVICE int box_width(int operand) { return is_transposed(operand) ? GEMM_WIDTH : STEP_BYTES; }

/* The first of this warp's lines in a tile. */
DEVICE int warp_line(int operand) {
  int warp = thread_index() / WARP;
  return operand == A ? warp / WARPS_N * WARP_SLABS * SLAB : warp % WARPS_N * WARP_COLUMNS;
}

#endif
