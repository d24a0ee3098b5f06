/* What the launcher and the planner of the mma.sync GEMM share. */
#ifndef KILN_OPS_GEMM_MMA_H
#define KILN_OPS_GEMM_MMA_H

#include "ops/gemm/mma_params.cuh"
#include "ops/gemm/plan.h"

typedef struct {
  int tile_m, tile_n;
  int warps_m, warps_n; /* how the warps share a tile; each takes 16, 32 or 64 of its rows and columns */
  int blocks_per_sm, split_k;
} mma_knobs;

void kiln_gemm_mma_plan(gemm_plan *plan, const kiln_call *call, const mma_knobs *k, bool tma_loads);

/* Operand 0, 1 or 2 as it is stored, with its dense dimension last. */
kiln_tensor kiln_gemm_mma_operand(const gemm_plan *plan, int operand);

/* Whether the rows of all that cp.async loads are whole chunks of 16 bytes. */
bool kiln_gemm_mma_whole_chunks(const gemm_plan *plan);

const char *kiln_gemm_mma_declines(const kiln_call *call, const mma_knobs *k, bool tma_loads);
double kiln_gemm_mma_estimate(const kiln_call *call, const mma_knobs *k, bool tma_loads);

#endif
