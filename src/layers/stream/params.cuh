/* The parameters of this folder's kernels, which take the norms that the steps plan cannot leave to layernorm. */
#ifndef KILN_LAYERS_STREAM_PARAMS_CUH
#define KILN_LAYERS_STREAM_PARAMS_CUH

#include "layers/fused/params.cuh"

enum { STREAM_ROWS = 2, STREAM_VECTOR = 8 }; /* a block's tokens, and a thread's channels of each */

typedef struct {
  const float *weight, *bias; /* the bias may be null */
} norm_vectors;

typedef struct {
  token_rows tokens;
  const u16 *change;
  u16 *normed;
  u8 *remainders;
  float *standard; /* only where the norm cannot be undone */
  float *moments;  /* each token's mean and standard deviation */
  norm_vectors previous, norm;
  float eps;
} split_params;

typedef struct {
  token_rows tokens;
  float *residual;
  void *operand;
  const u16 *change;
  norm_vectors norm;
  float eps;
} move_params;

#endif
