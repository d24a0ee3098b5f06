/* The shape of a block of the Hopper GEMM, its shared memory, and the order in which it takes tiles. */
#ifndef KILN_OPS_GEMM_SM90_BLOCK_CUH
#define KILN_OPS_GEMM_SM90_BLOCK_CUH

#include "ops/gemm/params.cuh"
#include "ptx/ring.cuh"
#include "ptx/staging.cuh"

enum {
  WIDTH = GEMM_WIDTH,
  SLAB = GEMM_SLAB,
  SLAB_BYTES = SLAB * WIDTH,
  TILE_K = WIDTH / OPERAND_BYTES,
  COLUMNS = TILE_N / PRODUCTS, /* of the result; a tile of b_up lies after that of b */
  B_BYTES = (B_TRANSPOSED ? (TILE_N + SLAB - 1) / SLAB * SLAB : TILE_N) * WIDTH,
  TEAM = SCHEDULE == GEMM_PING_PONG ? 1 : CONSUMERS, /* warpgroups that share a tile */
  SLABS = TILE_M / TEAM / SLAB,                      /* for each of them */
  SUMS = TILE_N / 2,                                 /* for each thread and slab */
  SHARERS = CLUSTER_M * CLUSTER_N,                   /* blocks that read each other's loads */
  WARPS = CONSUMERS * WARPGROUP / WARP,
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

typedef struct {
  int batch, row, column;
} place;

/* A block's rank among `blocks` along one dimension of its cluster. */
DEVICE int rank_among(int blocks) { return (int)((u32)block_index() % (u32)blocks); }

/* A cluster takes tiles first_tile(), first_tile() + tile_stride(), and so on. */
DEVICE int first_tile(void) { return (int)((u32)block_index() / CLUSTER); }
DEVICE int tile_stride(void) { return (int)((u32)block_count() / CLUSTER); }

/* Tiles are numbered down each column of a band, so that those in flight share few rows of a and few columns of b. */
DEVICE place locate(const gemm_sm90_params *p, int tile) {
  u32 per_batch = (u32)(p->tiles_m * p->tiles_n), per_band = (u32)(p->band * p->tiles_n);
  u32 in_batch = (u32)tile % per_batch, in_band = in_batch % per_band;
  int top = (int)(in_batch / per_band) * p->band;
  u32 height = (u32)min_int(p->band, p->tiles_m - top);
  place at = {(int)((u32)tile / per_batch),
              ((top + (int)(in_band % height)) * CLUSTER_M + rank_among(CLUSTER_M)) * TILE_M,
              ((int)(in_band / height) * CLUSTER_N + rank_among(CLUSTER_N)) * COLUMNS};
  return at;
}

/* This block's steps along K run from step_boundary(p, 0) up to step_boundary(p, 1). */
DEVICE int step_boundary(const gemm_sm90_params *p, int end) {
  return (rank_among(SPLIT_K) + end) * p->steps / SPLIT_K;
}
DEVICE int own_steps(const gemm_sm90_params *p) { return step_boundary(p, 1) - step_boundary(p, 0); }

#endif
