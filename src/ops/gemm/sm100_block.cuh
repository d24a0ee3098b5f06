/* The shape of a block of the Blackwell GEMM, and its shared and tensor memory. */
#ifndef KILN_OPS_GEMM_SM100_BLOCK_CUH
#define KILN_OPS_GEMM_SM100_BLOCK_CUH

#include "ops/gemm/tiles.cuh"
#include "ptx/ring.cuh"
#include "ptx/staging.cuh"
#include "ptx/tensor_memory.cuh"

/* The warps. A fourth warpgroup comes after them if an operand is gathered. */
enum { FINISHERS = 8, LOADER = FINISHERS, MULTIPLIER, GATHERERS = 12, THREADS_GATHERING = WARPGROUP };

enum {
  WIDTH = GEMM_WIDTH,
  SLAB = GEMM_SLAB,
  SLAB_BYTES = SLAB * WIDTH,
  SLABS = 1,                 /* a finisher has 16 rows */
  SUMS = TILE_N / 2,         /* for each of its threads */
  B_ROWS = TILE_N / CLUSTER, /* in this block's stages */
  SCALED = BLOCK_SCALE_A || BLOCK_SCALE_B,
  BUFFERS = SCALED && TILE_N <= 128 ? 4 : 2 /* of sums, in tensor memory */
};
STATIC_ASSERT(TILE_M == TENSOR_LANES && BUFFERS * TILE_N <= TENSOR_COLUMNS, "tensor memory");
STATIC_ASSERT(CLUSTER == CLUSTER_M && CLUSTER <= 2, "a cluster is a block, or a pair along M");

/* In a pair, the first block's barriers are the ones that say when a stage is full and when a buffer is empty. */
typedef struct {
  u8 a[STAGES][TILE_M * WIDTH], b[STAGES][B_ROWS * WIDTH];
  u8 out[FINISHERS][GEMM_OUT_BOXES][WARP_ROWS * 128];
  stage_barriers ring[STAGES], buffers[BUFFERS];
  u32 tensor_memory;
} storage;
STATIC_ASSERT(sizeof(storage) <= SHARED_BYTES, "shared memory");

DEVICE bool leads(void) { return rank_among(CLUSTER) == 0; }

DEVICE void arrive_at_leader(mbarrier *barrier) {
  if (CLUSTER == 1)
    barrier_arrive(barrier);
  else
    barrier_arrive_at(barrier, 0);
}

#endif
