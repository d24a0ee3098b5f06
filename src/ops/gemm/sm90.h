/* What the launcher, the planner and the cost model of the Hopper GEMM share. */
#ifndef KILN_OPS_GEMM_SM90_H
#define KILN_OPS_GEMM_SM90_H

#include "ops/gemm/program.h"
#include "ops/gemm/tiles.h"

typedef struct {
  int tile_m, tile_n, consumers, schedule;
  int cluster_m, cluster_n, split_k; /* at most one is above 1 */
  int swap;                          /* it computes the transpose, so that tile_n counts the caller's rows */
} gemm_knobs;

/* A call as one configuration sees it. Sizes and operands are the kernel's, and so may have been swapped. */
typedef struct {
  kiln_tensor a, b[2]; /* [B, M, K] and [B, N, K] */
  bool a_transposed, b_transposed;
  bool readable;
  int ragged, gather; /* a GEMM_ value of each kind, or 0 */
  int operand_bytes, products;
  int fp8_steps; /* how many the tensor cores may sum by themselves; 0 for other operands */
  gemm_tiling tiling;
  gemm_tile_counts tiles;
  int cluster, blocks_per_sm;
  int64_t clusters; /* in the grid */
  int stage_bytes, stages, shared_bytes;
  bool whole_columns; /* no tile passes the last column */
} gemm_plan;

static inline kiln_tensor kiln_gemm_as_stored(const kiln_tensor *operand, bool transposed) {
  return transposed ? kiln_tensor_transpose(*operand, 1, 2) : *operand;
}

void kiln_gemm_sm90_plan(gemm_plan *plan, const kiln_call *call, const gemm_knobs *k);

/* How a warp goes through its epilogue; see finish.cuh. With 0 columns, it does not fit in registers at all. */
typedef struct {
  int columns, batch, batches;
} gemm_pieces;

/* For a kernel that has been bound to its program, or for a call. */
gemm_pieces kiln_gemm_sm90_pieces(const gemm_knobs *k, const gemm_plan *plan, const kiln_kernel_spec *kernel);
gemm_pieces kiln_gemm_sm90_pieces_for(const kiln_call *call, const gemm_knobs *k, const gemm_plan *plan);

const char *kiln_gemm_sm90_declines(const kiln_call *call, const void *config);
double kiln_gemm_sm90_estimate(const kiln_call *call, const void *config);

#endif
