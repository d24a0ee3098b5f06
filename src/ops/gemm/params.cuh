/* The parameters of this folder's kernels. */
#ifndef KILN_OPS_GEMM_PARAMS_CUH
#define KILN_OPS_GEMM_PARAMS_CUH

#include "ptx/types.cuh"

typedef struct {
  void *data;
  i64 batch, row, column; /* strides */
} gemm_matrix;

/* All that follows the product. */
typedef struct {
  gemm_matrix bias, c, out;
  float alpha, beta;
} gemm_epilogue;

enum { GEMM_GENERAL_TILE = 64, GEMM_GENERAL_DEPTH = 16 };

typedef struct {
  gemm_matrix a, b; /* b is [N, K] */
  gemm_epilogue epilogue;
  i64 batches, m, n, k;
} gemm_general_params;

enum {
  GEMM_TILE_K = 64,  /* so that a row of a tile is 128 bytes, the widest swizzle */
  GEMM_OUT_BOXES = 2 /* for each consumer warp */
};

typedef struct {
  tensor_map a, b, out;
  gemm_epilogue epilogue;
  int m, n, steps;             /* steps along K */
  int tiles_m, tiles_n, tiles; /* of a cluster, not a block; `tiles` covers every batch */
  int a_batch_step, b_batch_step;
} gemm_sm90_params;

#endif
