/* Filling the stages of the Hopper GEMM: one thread by TMA, and its whole warpgroup if an operand is gathered. */
#ifndef KILN_OPS_GEMM_SM90_LOADS_CUH
#define KILN_OPS_GEMM_SM90_LOADS_CUH

#include "ops/gemm/sm90_block.cuh"

#include "ops/gemm/gather.cuh"
#include "ptx/reduce.cuh"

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
                 (transposed ? (rows + SLAB - 1) / SLAB * SLAB : rows) * WIDTH};
  if (!transposed && blocks == 1 && end - row < rows) {
    if (row < end) from.map = &operand->last;
    from.bytes = max_int(end - row, 0) * WIDTH;
  }
  return from;
}

DEVICE void load_operand(u8 *tile, source from, int k, mbarrier *full) {
  int part = (from.transposed ? TILE_K : from.rows) / from.blocks * rank_among(from.blocks);
  UNROLL for (int box = 0; box < (from.transposed ? (from.rows + SLAB - 1) / SLAB : 1); box++) {
    u8 *to = tile + box * SLAB_BYTES + part * WIDTH;
    int x = from.transposed ? from.row + box * SLAB : k, y = (from.transposed ? k : from.row) + part;
    if (from.blocks > 1)
      tma_multicast_3d(to, from.map, full, x, y, from.batch, (u16)((1 << from.blocks) - 1));
    else if (SHARERS == 1 || from.bytes > 0)
      tma_load_3d(to, from.map, full, x, y, from.batch);
  }
}

/* Under a ragged K, the map's third coordinate moves its origin along K to the start of the group. */
DEVICE int third_coordinate(place at, int batch_step) {
  return RAGGED == GEMM_RAGGED_K ? at.begin : at.batch * batch_step;
}

DEVICE source source_a(const gemm_params *p, place at) {
  int end = RAGGED == GEMM_RAGGED_M ? at.row + TILE_M : p->order.m; /* a group's tiles have no one edge */
  return source_of(&p->a, A_TRANSPOSED, TILE_M, CLUSTER_N, third_coordinate(at, p->a_batch_step), at.row, end);
}

DEVICE source source_b(const gemm_params *p, place at, int i) {
  return source_of(&p->b[i], B_TRANSPOSED, COLUMNS, CLUSTER_M, third_coordinate(at, p->b_batch_step[i]), at.column,
                   p->order.n);
}

DEVICE void prefetch_operand_maps(const gemm_params *p) {
  place at = {0, 0, 0, 0, 0}; /* a ragged call's list is not yet written */
  if (!RAGGED) {
    tile_walk walk = start_walk(&p->order, first_tile());
    at = take_tile(&p->order, &walk, 0);
  }
  if (GATHER != GEMM_GATHER_A) tma_prefetch_map(source_a(p, at).map);
  UNROLL for (int i = 0; i < PRODUCTS && GATHER != GEMM_GATHER_B; i++) tma_prefetch_map(source_b(p, at, i).map);
}

/* ---- Gathering ---- */

enum { GATHER_TURNS = (RAGGED == GEMM_RAGGED_M ? TILE_M : TILE_K) / LINES_AT_ONCE };

/* A tile's rows serve all its steps. Along K every step has rows of its own, so each of a line's threads looks up those
 * of another step, and the wait for them comes only once in LINE_THREADS steps. */
DEVICE void look_up_rows(const gemm_params *p, place at, int step, int rows[GATHER_TURNS]) {
  if (RAGGED == GEMM_RAGGED_M ? step > 0 : step % LINE_THREADS > 0) return;
  int first = RAGGED == GEMM_RAGGED_M ? at.row : step_start(&p->order, at, step + thread_index() % LINE_THREADS);
  UNROLL for (int turn = 0; turn < GATHER_TURNS; turn++) rows[turn] =
      source_row(&p->gather, first + turn * LINES_AT_ONCE + own_line(), at.begin, at.end);
}

DEVICE void gather_step(const gemm_params *p, storage *shared, u32 stage, place at, int step,
                        const int rows[GATHER_TURNS]) {
  bool for_a = GATHER == GEMM_GATHER_A;
  u8 *tile = for_a ? shared->stages.a[stage] : shared->stages.b[stage];
  UNROLL for (int turn = 0; turn < GATHER_TURNS; turn++) {
    if (RAGGED == GEMM_RAGGED_M) {
      gather_line(tile, turn, &p->gather, rows[turn], step * TILE_K);
      continue;
    }
    int row = shuffle_xor_int(rows[turn], (thread_index() ^ step) % LINE_THREADS);
    UNROLL for (int box = 0; box * SLAB < (for_a ? TILE_M : TILE_N); box++)
        gather_line(tile + box * SLAB_BYTES, turn, &p->gather, row, (for_a ? at.row : at.column) + box * SLAB);
  }
  copy_arrive(&shared->ring[stage].full);
}

/* ---- A tile ---- */

DEVICE void load_tile(const gemm_params *p, storage *shared, ring_position *next, place at, bool producer) {
  source a = source_a(p, at), b[2] = {source_b(p, at, 0), source_b(p, at, PRODUCTS - 1)};
  int bytes = (GATHER == GEMM_GATHER_A ? 0 : a.bytes) + (GATHER == GEMM_GATHER_B ? 0 : PRODUCTS * b[0].bytes);
  int rows[GATHER_TURNS], end = step_boundary(&p->order, at, 1);
  ROLLED for (int step = step_boundary(&p->order, at, 0); step < end; step++, ring_advance(next, STAGES)) {
    if (GATHER) look_up_rows(p, at, step, rows);
    ring_wait_free(shared->ring, *next);
    if (!GATHER || producer) {
      mbarrier *full = &shared->ring[next->stage].full;
      int k = step_start(&p->order, at, step) - (RAGGED == GEMM_RAGGED_K ? at.begin : 0);
      barrier_expect(full, bytes);
      if (GATHER != GEMM_GATHER_A) load_operand(shared->stages.a[next->stage], a, k, full);
      UNROLL for (int i = 0; i < PRODUCTS && GATHER != GEMM_GATHER_B; i++)
          load_operand(shared->stages.b[next->stage] + i * COLUMNS * WIDTH, b[i], k, full);
    }
    if (GATHER) gather_step(p, shared, next->stage, at, step, rows);
  }
}

#endif
