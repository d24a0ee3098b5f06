/* The order in which the blocks of a persistent GEMM take their tiles, on any GPU. It needs these defines: RAGGED,
 * COUNTED; TILE_M, TILE_N, PRODUCTS, STEP_BYTES and OPERAND_BYTES, for a block's tile and its step along K; and
 * CLUSTER_M, CLUSTER_N and SPLIT_K, the blocks that share a larger tile. A dense call's order is computed, and a ragged
 * call's was listed by list.cu. A COUNTED call is a dense one that learns on the device how many of its rows are
 * wanted. */
#ifndef KILN_OPS_GEMM_TILES_CUH
#define KILN_OPS_GEMM_TILES_CUH

#include "ops/gemm/params.cuh"
#include "ptx/element.cuh"

enum {
  TILE_K = STEP_BYTES / OPERAND_BYTES,
  COLUMNS = TILE_N / PRODUCTS, /* of the result; a tile of b_up lies after that of b */
  TILE_SHARERS = CLUSTER_M * CLUSTER_N * SPLIT_K
};

/* Where a block works. */
typedef struct {
  int batch; /* or group */
  int row, column;
  int begin, end; /* of the group, along the ragged dimension */
} place;

/* A block's rank among `blocks` along one dimension of its cluster. */
DEVICE int rank_among(int blocks) { return (int)((u32)block_index() % (u32)blocks); }

/* A cluster takes tiles first_tile(), first_tile() + tile_stride(), and so on. */
DEVICE int first_tile(void) { return (int)((u32)block_index() / TILE_SHARERS); }
DEVICE int tile_stride(void) { return (int)((u32)block_count() / TILE_SHARERS); }

/* Use it as: for (tile_walk walk = start_walk(order, first); walk.tile < walk.count; walk.tile += stride).
 * A load can take as long as many steps, so each tile's entry is asked for one tile ahead. */
typedef struct {
  int tile, count;
  gemm_listed coming;
} tile_walk;

DEVICE gemm_listed listed_tile(const gemm_order *order, int tile) {
  gemm_listed none = {0, 0, 0, 0};
  return RAGGED ? order->list[min_int(tile, order->tiles - 1)] : none;
}

DEVICE int tile_count(const gemm_order *order) {
  if (COUNTED) return (int)((u32)(*order->rows + CLUSTER_M * TILE_M - 1) / (CLUSTER_M * TILE_M)) * order->tiles_n;
  return RAGGED == GEMM_RAGGED_M ? order->list[order->tiles].index : order->tiles;
}

/* A ragged or a COUNTED walk reads global memory, so it starts after await_previous_kernel(). */
DEVICE tile_walk start_walk(const gemm_order *order, int first) {
  tile_walk walk = {first, tile_count(order), listed_tile(order, first)};
  return walk;
}

/* The walk's present tile; call it once for each. Tiles are numbered down each column of a band, so that those in
 * flight share few rows of a and few columns of b. */
DEVICE place take_tile(const gemm_order *order, tile_walk *walk, int stride) {
  gemm_listed own = walk->coming;
  walk->coming = listed_tile(order, walk->tile + stride);
  int tiles_m = COUNTED ? (int)((u32)walk->count / (u32)order->tiles_n) : order->tiles_m;
  if (RAGGED == GEMM_RAGGED_M) tiles_m = (int)((u32)(own.end - own.begin - 1) / (CLUSTER_M * TILE_M)) + 1;
  u32 per_batch = (u32)(tiles_m * order->tiles_n), per_band = (u32)(order->band * order->tiles_n);
  u32 numbered = COUNTED ? (u32)walk->tile : (u32)walk->tile % per_batch; /* a COUNTED call has one batch */
  u32 in_batch = RAGGED ? (u32)own.index : numbered, in_band = in_batch % per_band;
  int top = (int)(in_batch / per_band) * order->band;
  u32 height = (u32)min_int(order->band, tiles_m - top);
  int batch = COUNTED ? 0 : (int)((u32)walk->tile / per_batch);
  place at = {RAGGED ? own.group : batch,
              ((top + (int)(in_band % height)) * CLUSTER_M + rank_among(CLUSTER_M)) * TILE_M,
              ((int)(in_band / height) * CLUSTER_N + rank_among(CLUSTER_N)) * COLUMNS, own.begin, own.end};
  if (RAGGED == GEMM_RAGGED_M) at.row += own.begin;
  return at;
}

/* The rows of a tile from this one on are not its to store. */
DEVICE int row_end(const gemm_order *order, place at) { return RAGGED == GEMM_RAGGED_M ? at.end : order->m; }

/* An empty group along K still takes a step, of zeros. */
DEVICE int tile_steps(const gemm_order *order, place at) {
  return RAGGED == GEMM_RAGGED_K ? (int)((u32)max_int(at.end - at.begin - 1, 0) / TILE_K) + 1 : order->steps;
}

/* This block's steps run from step_boundary(order, at, 0) up to step_boundary(order, at, 1). */
DEVICE int step_boundary(const gemm_order *order, place at, int end) {
  return (rank_among(SPLIT_K) + end) * tile_steps(order, at) / SPLIT_K;
}
DEVICE int own_steps(const gemm_order *order, place at) {
  return step_boundary(order, at, 1) - step_boundary(order, at, 0);
}

/* Where a step starts along K. A group's steps end with it, so its first starts too early, and must take all before
 * at.begin as zeros: that is an edge which TMA can be given for each copy. */
DEVICE int step_start(const gemm_order *order, place at, int step) {
  return RAGGED == GEMM_RAGGED_K ? at.end + (step - tile_steps(order, at)) * TILE_K : step * TILE_K;
}

#endif
