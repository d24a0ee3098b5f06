/* The parameters of the mma.sync GEMM. */
#ifndef KILN_OPS_GEMM_MMA_PARAMS_CUH
#define KILN_OPS_GEMM_MMA_PARAMS_CUH

#include "ops/gemm/params.cuh"

/* A thread with more sums than this has few registers to spare. */
enum { GEMM_MMA_FEW_SUMS = 64 };

/* The rows or columns that an operand has room for in a stage. A transposed one takes whole boxes. */
#define GEMM_MMA_LINES(lines, transposed) ((transposed) ? ((lines) + GEMM_SLAB - 1) / GEMM_SLAB * GEMM_SLAB : (lines))

/* An operand as it is stored. */
typedef struct {
  const char *data;
  i64 batch, pitch; /* in bytes */
} gemm_stored;

typedef struct {
  gemm_params common;
  gemm_stored operands[3];

  /* Under SPLIT_K, for each warp of each tile: how many blocks have brought their sums, which starts and ends at 0; and
   * room for those sums. */
  u32 *arrivals;
  float *partials;
} gemm_mma_params;

#endif
