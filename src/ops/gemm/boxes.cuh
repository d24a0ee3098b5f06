/* Loading one step of a tile's operands by TMA. An operand is one box with a row of STEP_BYTES for each of its rows or
 * columns; or, transposed, a box for each GEMM_SLAB of them, with a row for each K. */
#ifndef KILN_OPS_GEMM_BOXES_CUH
#define KILN_OPS_GEMM_BOXES_CUH

#include "ops/gemm/tiles.cuh"
#include "ptx/tma.cuh"

/* One operand's part in a tile. When `blocks` share it, each loads a part of every box for all. */
typedef struct {
  bool transposed;
  int rows, blocks;
  const tensor_map *map;
  int batch, row, bytes;
} source;

/* Rows past the edge of a short box keep what the stage held before, and feed only sums that are never stored. */
DEVICE source source_of(const gemm_operand *operand, bool transposed, int rows, int blocks, int batch, int row,
                        int end) {
  source from = {transposed,
                 rows,
                 blocks,
                 &operand->whole,
                 batch,
                 row,
                 (transposed ? (rows + GEMM_SLAB - 1) / GEMM_SLAB * GEMM_SLAB : rows) * STEP_BYTES};
  if (!transposed && blocks == 1 && end - row < rows) {
    if (row < end) from.map = &operand->last;
    from.bytes = max_int(end - row, 0) * STEP_BYTES;
  }
  return from;
}

DEVICE void load_operand(u8 *tile, source from, int k, mbarrier *full) {
  int part = (from.transposed ? TILE_K : from.rows) / from.blocks * rank_among(from.blocks);
  UNROLL for (int box = 0; box < (from.transposed ? (from.rows + GEMM_SLAB - 1) / GEMM_SLAB : 1); box++) {
    u8 *to = tile + box * GEMM_SLAB * STEP_BYTES + part * STEP_BYTES;
    int x = from.transposed ? from.row + box * GEMM_SLAB : k, y = (from.transposed ? k : from.row) + part;
    if (from.blocks > 1)
      tma_multicast_3d(to, from.map, full, x, y, from.batch, (u16)((1 << from.blocks) - 1));
    else if (CLUSTER_M * CLUSTER_N == 1 || from.bytes > 0)
      tma_load_3d(to, from.map, full, x, y, from.batch);
  }
}

/* Under a ragged K, the map's third coordinate moves its origin along K to the start of the group. */
DEVICE int third_coordinate(place at, int batch_step) {
  return RAGGED == GEMM_RAGGED_K ? at.begin : at.batch * batch_step;
}

DEVICE int mapped_k(place at, int k) { return k - (RAGGED == GEMM_RAGGED_K ? at.begin : 0); }

DEVICE source source_a(const gemm_params *p, place at) {
  int end = RAGGED == GEMM_RAGGED_M ? at.row + TILE_M : p->order.m; /* a group's tiles have no one edge */
  return source_of(&p->a, A_TRANSPOSED, TILE_M, CLUSTER_N, third_coordinate(at, p->a_batch_step), at.row, end);
}

DEVICE source source_b(const gemm_params *p, place at, int i) {
  return source_of(&p->b[i], B_TRANSPOSED, COLUMNS, CLUSTER_M, third_coordinate(at, p->b_batch_step[i]), at.column,
                   p->order.n);
}

/* All that TMA loads for a tile, and the bytes of each step. */
typedef struct {
  source a, b[2];
  int bytes;
} tile_sources;

DEVICE tile_sources sources_of(const gemm_params *p, place at) {
  tile_sources from = {source_a(p, at), {source_b(p, at, 0), source_b(p, at, PRODUCTS - 1)}, 0};
  from.bytes =
      (GATHER == GEMM_GATHER_A ? 0 : from.a.bytes) + (GATHER == GEMM_GATHER_B ? 0 : PRODUCTS * from.b[0].bytes);
  return from;
}

/* Arrives at `full`, and starts the loads that it then waits for. */
DEVICE void load_step(u8 *a, u8 *b, const tile_sources *from, int k, mbarrier *full) {
  barrier_expect(full, from->bytes);
  if (GATHER != GEMM_GATHER_A) load_operand(a, from->a, k, full);
  UNROLL for (int i = 0; i < PRODUCTS && GATHER != GEMM_GATHER_B; i++)
      load_operand(b + i * COLUMNS * STEP_BYTES, from->b[i], k, full);
}

DEVICE void prefetch_operand_maps(const gemm_params *p) {
  place at = {0, 0, 0, 0, 0}; /* a list or a count cannot yet be read */
  if (!RAGGED && !COUNTED) {
    tile_walk walk = start_walk(&p->order, first_tile());
    at = take_tile(&p->order, &walk, 0);
  }
  if (GATHER != GEMM_GATHER_A) tma_prefetch_map(source_a(p, at).map);
  UNROLL for (int i = 0; i < PRODUCTS && GATHER != GEMM_GATHER_B; i++) tma_prefetch_map(source_b(p, at, i).map);
}

#endif
