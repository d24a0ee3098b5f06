/* The host's side of tiles.cuh: how many tiles a call has, and the list of them that a ragged call needs. */
#ifndef KILN_OPS_GEMM_TILES_H
#define KILN_OPS_GEMM_TILES_H

#include "ops/gemm/gemm.h"
#include "ops/gemm/params.cuh"

/* How a kernel cuts up a call. A tile is what a whole cluster takes at a time. */
typedef struct {
  int rows, columns; /* of the kernel's result */
  int depth;         /* elements of K in a step */
  bool swapped;      /* that is the transpose of the caller's, which a ragged M does not allow */
} gemm_tiling;

typedef struct {
  int64_t m, n;             /* the kernel's */
  int64_t tiles_m, tiles_n; /* in one batch, or in all the rows of a ragged M */
  int64_t most;             /* in the whole call, whatever its offsets */
  double expected, steps;   /* tiles, and steps in each, if groups are of any length */
} gemm_tile_counts;

gemm_tile_counts kiln_gemm_count_tiles(const kiln_call *call, gemm_tiling tiling);

/* Whether a kernel takes only the tiles that hold a packed call's valid rows. Swapping is for calls with few rows. */
static inline bool kiln_gemm_counted(const kiln_call *call, bool swapped) {
  return kiln_call_packed(call) && !kiln_gemm_ragged(call) && call->size[GEMM_B] == 1 && !swapped;
}

/* Fills in the order of a kernel whose grid has this many clusters. For a ragged call it also launches the kernel that
 * lists the tiles, and that clears the rows outside every group. */
kiln_status kiln_gemm_order_tiles(kiln_job *job, const kiln_call *call, gemm_tiling tiling, int64_t clusters,
                                  gemm_order *order);

static inline gemm_integers kiln_gemm_integers(const kiln_tensor *tensor) {
  return (gemm_integers){tensor->data, kiln_tensor_step(tensor)};
}

/* For a call whose a is gathered, and dense along its other dimension. */
gemm_gather kiln_gemm_gather(const kiln_call *call);

#endif
