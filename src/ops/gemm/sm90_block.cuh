/* The shape of a block of the Hopper GEMM, and its shared memory. */
#ifndef KILN_OPS_GEMM_SM90_BLOCK_CUH
#define KILN_OPS_GEMM_SM90_BLOCK_CUH

#include "ops/gemm/tiles.cuh"
#include "ptx/ring.cuh"
#include "ptx/staging.cuh"

enum {
  WIDTH = GEMM_WIDTH,
  SLAB = GEMM_SLAB,
  SLAB_BYTES = SLAB * WIDTH,
  B_BYTES = (B_TRANSPOSED ? (TILE_N + SLAB - 1) / SLAB * SLAB : TILE_N) * WIDTH,
  TEAM = SCHEDULE == GEMM_PING_PONG ? 1 : CONSUMERS, /* warpgroups that share a tile */
  SLABS = TILE_M / TEAM / SLAB,                      /* for each of them */
  SUMS = TILE_N / 2,                                 /* for each thread and slab */
  SHARERS = CLUSTER_M * CLUSTER_N,                   /* blocks that read each other's loads */
  WARPS = CONSUMERS * WARPGROUP / WARP,
  THREADS_GATHERING = WARPGROUP,
  TURN_BARRIER = 1 /* and 2 */
};
STATIC_ASSERT(CLUSTER == CLUSTER_M || CLUSTER == CLUSTER_N || CLUSTER == SPLIT_K, "a cluster lies along one dimension");

typedef struct {
  union {
    struct {
      u8 a[STAGES][TILE_M * WIDTH], b[STAGES][B_BYTES];
    } stages;
    /* Under SPLIT_K: for each block and warp, each lane's sums by fours. */
    words4 partials[SPLIT_K][WARPS][SPLIT_K > 1 ? SLABS *SUMS / 4 : 1][WARP];
  };
  u8 out[WARPS][GEMM_OUT_BOXES][WARP_ROWS * 128];
  stage_barriers ring[STAGES];
  mbarrier partials_arrived;
} storage;
STATIC_ASSERT(sizeof(storage) <= SHARED_BYTES, "shared memory");

#endif
