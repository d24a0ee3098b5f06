/* Filling the stages of the Hopper GEMM: one thread by TMA, and its whole warpgroup if an operand is gathered. */
#ifndef KILN_OPS_GEMM_SM90_LOADS_CUH
#define KILN_OPS_GEMM_SM90_LOADS_CUH

#include "ops/gemm/sm90_block.cuh"

#include "ops/gemm/boxes.cuh"
#include "ops/gemm/gather.cuh"
#include "ptx/reduce.cuh"

/* ---- Gathering ---- */

enum { GATHER_TURNS = (RAGGED == GEMM_RAGGED_M ? TILE_M : TILE_K) / LINES_AT_ONCE };
STATIC_ASSERT(!GATHER || GATHER_TURNS <= (int)LINE_THREADS, "a line has a thread for each turn");

/* What the `which`-th thread of this one's line holds. */
DEVICE int from_line_thread(int value, int which) {
  return shuffle_xor_int(value, (thread_index() ^ which) & (LINE_THREADS - 1));
}

/* A tile's rows serve all its steps, and each of a line's threads looks up one. Along K every step has rows of its own,
 * so each looks up those of another step, and the wait for them comes only once in LINE_THREADS steps. */
DEVICE void look_up_rows(const gemm_params *p, place at, int step, int rows[GATHER_TURNS]) {
  int which = thread_index() % LINE_THREADS;
  if (RAGGED == GEMM_RAGGED_M && step == 0) {
    int row = source_row(&p->gather, at.row + which * LINES_AT_ONCE + own_line(), at.begin, at.end);
    UNROLL for (int turn = 0; turn < GATHER_TURNS; turn++) rows[turn] = from_line_thread(row, turn);
  }
  if (RAGGED == GEMM_RAGGED_K && step % LINE_THREADS == 0) {
    int first = step_start(&p->order, at, step + which) + own_line();
    UNROLL for (int turn = 0; turn < GATHER_TURNS; turn++) rows[turn] =
        source_row(&p->gather, first + turn * LINES_AT_ONCE, at.begin, at.end);
  }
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
    int row = from_line_thread(rows[turn], step);
    UNROLL for (int box = 0; box * SLAB < (for_a ? TILE_M : TILE_N); box++)
        gather_line(tile + box * SLAB_BYTES, turn, &p->gather, row, (for_a ? at.row : at.column) + box * SLAB);
  }
  copy_arrive(&shared->ring[stage].full);
}

/* ---- A tile ---- */

DEVICE void load_tile(const gemm_params *p, storage *shared, ring_position *next, place at, bool producer) {
  source a = source_a(p, at), b[2] = {source_b(p, at, 0), source_b(p, at, PRODUCTS - 1)};
  int bytes = (GATHER == GEMM_GATHER_A ? 0 : a.bytes) + (GATHER == GEMM_GATHER_B ? 0 : PRODUCTS * b[0].bytes);
  int rows[GATHER_TURNS] = {0}, end = step_boundary(&p->order, at, 1);
  ROLLED for (int step = step_boundary(&p->order, at, 0); step < end; step++, ring_advance(next, STAGES)) {
    if (GATHER) look_up_rows(p, at, step, rows);
    ring_wait_free(shared->ring, *next);
    if (!GATHER || producer) {
      mbarrier *full = &shared->ring[next->stage].full;
      int k = mapped_k(at, step_start(&p->order, at, step));
      barrier_expect(full, bytes);
      if (GATHER != GEMM_GATHER_A) load_operand(shared->stages.a[next->stage], a, k, full);
      UNROLL for (int i = 0; i < PRODUCTS && GATHER != GEMM_GATHER_B; i++)
          load_operand(shared->stages.b[next->stage] + i * COLUMNS * WIDTH, b[i], k, full);
    }
    if (GATHER) gather_step(p, shared, next->stage, at, step, rows);
  }
}

#endif
