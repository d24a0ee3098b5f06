/* Filling the stages of the Hopper GEMM: one thread by TMA, and its whole warpgroup if an operand is gathered. */
#ifndef KILN_OPS_GEMM_SM90_LOADS_CUH
#define KILN_OPS_GEMM_SM90_LOADS_CUH

#include "ops/gemm/sm90_block.cuh"

#include "ops/gemm/boxes.cuh"
#include "ops/gemm/gather.cuh"

DEVICE void load_tile(const gemm_params *p, storage *shared, ring_position *next, place at) {
  tile_sources from = sources_of(p, at);
  int rows[GATHER_TURNS] = {0}, end = step_boundary(&p->order, at, 1);
  ROLLED for (int step = step_boundary(&p->order, at, 0); step < end; step++, ring_advance(next, STAGES)) {
    if (GATHER) look_up_rows(p, at, step, rows);
    ring_wait_free(shared->ring, *next);
    if (!GATHER || thread_index() % WARPGROUP == step % 4 * WARP) /* a gathering warp has no time for every step's */
      load_step(shared->stages.a[next->stage], shared->stages.b[next->stage], &from,
                mapped_k(at, step_start(&p->order, at, step)), &shared->ring[next->stage].full);
    if (GATHER == GEMM_GATHER_A) gather_step(p, shared->stages.a[next->stage], at.row, TILE_M, step, rows);
    if (GATHER == GEMM_GATHER_B) gather_step(p, shared->stages.b[next->stage], at.column, TILE_N, step, rows);
    if (GATHER) copy_arrive(&shared->ring[next->stage].full);
  }
}

#endif
