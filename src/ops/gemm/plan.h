/* What the tensor-core GEMMs of every generation share on the host: how a kernel's blocks would take a call, and what
 * tiles.cuh, boxes.cuh and finish.cuh need to be told. */
#ifndef KILN_OPS_GEMM_PLAN_H
#define KILN_OPS_GEMM_PLAN_H

#include "ops/gemm/program.h"
#include "ops/gemm/tiles.h"

/* A kernel's blocks. */
typedef struct {
  int tile_m, tile_n;                /* two products share tile_n */
  int cluster_m, cluster_n, split_k; /* the blocks that share a larger tile */
  int blocks_per_sm;
  int slabs, warp_n; /* a warp has this many times 16 rows of the tile, and this much of tile_n */
  bool swap;         /* it computes the transpose, so that tile_n counts the caller's rows */
  bool pair;         /* the two blocks along M each hold half of b, and so multicast nothing */
  bool tma_loads, tma_stores;
} gemm_block;

/* A call as such blocks see it. Sizes and operands are the kernel's, and so may have been swapped. */
typedef struct {
  gemm_block block;
  kiln_tensor a, b[2]; /* [B, M, K] and [B, N, K] */
  bool a_transposed, b_transposed;
  bool readable;
  int ragged, gather; /* a GEMM_ value of each kind, or 0 */
  int operand_bytes, products;
  gemm_tiling tiling;
  gemm_tile_counts tiles;
  int cluster;
  int64_t clusters;   /* in the grid */
  int shared_room;    /* the most bytes that a block may have */
  bool whole_columns; /* no tile passes the last column */

  /* The family works out the rest. */
  int stage_bytes, stages, shared_bytes;
  int spare_registers; /* that a thread has for its epilogue */
  int fp8_steps;       /* how many the tensor cores may sum by themselves; 0 for other operands */
} gemm_plan;

static inline kiln_tensor kiln_gemm_as_stored(const kiln_tensor *operand, bool transposed) {
  return transposed ? kiln_tensor_transpose(*operand, 1, 2) : *operand;
}

/* Its steps take GEMM_WIDTH bytes of K, unless the second function then changes that. */
void kiln_gemm_plan(gemm_plan *plan, const kiln_call *call, gemm_block block);
void kiln_gemm_plan_steps(gemm_plan *plan, const kiln_call *call, int step_bytes);

/* Why no kernel could follow the plan, or NULL. */
const char *kiln_gemm_plan_declines(const gemm_plan *plan, const kiln_call *call);

/* How a warp goes through its epilogue; see finish.cuh. With 0 columns, it does not fit in registers at all. */
typedef struct {
  int columns, batch, batches;
} gemm_pieces;

/* For a kernel that has been bound to its program, or for a call. */
gemm_pieces kiln_gemm_pieces(const gemm_plan *plan, const kiln_kernel_spec *kernel);
gemm_pieces kiln_gemm_pieces_for(const gemm_plan *plan, const kiln_call *call);

/* How long a block takes to finish a tile, by a model that was fitted on an H100. */
double kiln_gemm_epilogue_cycles(const gemm_plan *plan, const kiln_call *call);

/* Fills in the parameters, and adds the program and the plan's defines to the kernel's own, of which there may be 8.
 * For a ragged call it also launches the kernel that lists the tiles. */
kiln_status kiln_gemm_prepare(kiln_job *job, const gemm_plan *plan, kiln_kernel_spec *kernel, gemm_params *params);

/* The epilogue that the plan's kernel runs. It leaves c out where TMA adds the result to it. */
kiln_status kiln_gemm_plan_program(const gemm_plan *plan, const kiln_call *call, kiln_program *program);

/* As kiln_program_bind(), and each store gets the best mode that its tensor allows. */
void kiln_gemm_plan_bind(const gemm_plan *plan, const kiln_program *program, kiln_kernel_spec *kernel,
                         gemm_epilogue *epilogue);

#endif
