/* Filling the stages of the Blackwell GEMM: one thread by TMA, and a warpgroup if an operand is gathered. Each block of
 * a pair loads its own rows of a, and half of b: or, of two products, the first block b and the second b_up. */
#ifndef KILN_OPS_GEMM_SM100_LOADS_CUH
#define KILN_OPS_GEMM_SM100_LOADS_CUH

#include "ops/gemm/sm100_block.cuh"

#include "ops/gemm/boxes.cuh"
#include "ops/gemm/gather.cuh"

/* Where this block's part of b starts. */
DEVICE int own_column(place at) { return at.column + (PRODUCTS == 1 ? rank_among(CLUSTER) * B_ROWS : 0); }

/* ---- TMA ---- */

/* A pair loads only whole boxes, so that the first block knows how many bytes the second will bring. */
DEVICE void load_half(u8 *tile, const gemm_operand *operand, bool transposed, int rows, int batch, int row, int k,
                      mbarrier *full) {
  if (!transposed) tma_pair_load_3d(tile, &operand->whole, full, k, row, batch);
  UNROLL for (int first = 0; first < rows && transposed; first += SLAB)
      tma_pair_load_3d(tile + first * WIDTH, &operand->whole, full, row + first, k, batch);
}

DEVICE void load_pair_step(const gemm_params *p, storage *shared, u32 stage, place at, int k) {
  int rows = (GATHER == GEMM_GATHER_A ? 0 : TILE_M) + (GATHER == GEMM_GATHER_B ? 0 : B_ROWS), i = rank_among(PRODUCTS);
  mbarrier *full = &shared->ring[stage].full;
  if (leads()) barrier_expect(full, 2 * rows * WIDTH);
  if (GATHER != GEMM_GATHER_A)
    load_half(shared->a[stage], &p->a, A_TRANSPOSED, TILE_M, third_coordinate(at, p->a_batch_step), at.row, k, full);
  if (GATHER != GEMM_GATHER_B)
    load_half(shared->b[stage], &p->b[i], B_TRANSPOSED, B_ROWS, third_coordinate(at, p->b_batch_step[i]),
              own_column(at), k, full);
}

DEVICE void prefetch_pair_maps(const gemm_params *p) {
  if (GATHER != GEMM_GATHER_A) tma_prefetch_map(&p->a.whole);
  if (GATHER != GEMM_GATHER_B) tma_prefetch_map(&p->b[rank_among(PRODUCTS)].whole);
}

/* It ends by waiting for every stage, so that no commit can come to a block that has gone. */
DEVICE void load_tiles(const gemm_params *p, storage *shared) {
  ring_position next = {0, 0};
  for (tile_walk walk = start_walk(&p->order, first_tile()); walk.tile < walk.count; walk.tile += tile_stride()) {
    place at = take_tile(&p->order, &walk, tile_stride());
    tile_sources from = sources_of(p, at);
    ROLLED for (int step = 0; step < tile_steps(&p->order, at); step++, ring_advance(&next, STAGES)) {
      int k = mapped_k(at, step_start(&p->order, at, step));
      ring_wait_free(shared->ring, next);
      if (CLUSTER == 1)
        load_step(shared->a[next.stage], shared->b[next.stage], &from, k, &shared->ring[next.stage].full);
      else
        load_pair_step(p, shared, next.stage, at, k);
    }
  }
  ROLLED for (int stage = 0; stage < STAGES; stage++, ring_advance(&next, STAGES)) ring_wait_free(shared->ring, next);
}

/* ---- Gathering ---- */

DEVICE void gather_tiles(const gemm_params *p, storage *shared) {
  ring_position next = {0, 0};
  for (tile_walk walk = start_walk(&p->order, first_tile()); walk.tile < walk.count; walk.tile += tile_stride()) {
    place at = take_tile(&p->order, &walk, tile_stride());
    int rows[GATHER_TURNS] = {0};
    ROLLED for (int step = 0; step < tile_steps(&p->order, at); step++, ring_advance(&next, STAGES)) {
      look_up_rows(p, at, step, rows);
      ring_wait_free(shared->ring, next);
      if (GATHER == GEMM_GATHER_A)
        gather_step(p, shared->a[next.stage], at.row, TILE_M, step, rows);
      else
        gather_step(p, shared->b[next.stage], own_column(at), B_ROWS, step, rows);
      copy_arrive(&shared->ring[next.stage].full);
    }
  }
}

/* Those copies can signal only their own block's barrier, so one thread of a pair's second block passes the news on. */
DEVICE void relay_tiles(const gemm_params *p, storage *shared) {
  ring_position next = {0, 0};
  for (tile_walk walk = start_walk(&p->order, first_tile()); walk.tile < walk.count; walk.tile += tile_stride()) {
    int steps = tile_steps(&p->order, take_tile(&p->order, &walk, tile_stride()));
    ROLLED for (int step = 0; step < steps; step++, ring_advance(&next, STAGES)) {
      ring_wait(shared->ring, next);
      arrive_at_leader(&shared->ring[next.stage].full);
    }
  }
}

/* The arrivals that fill one of this block's stages: the gatherers', the loader's and the relay's. */
DEVICE int stage_writers(void) { return GATHER ? THREADS_GATHERING + (leads() ? CLUSTER : 0) : 1; }

#endif
