#ifndef KILN_LAYERS_SPLIT_CUH
#define KILN_LAYERS_SPLIT_CUH

#include "layers/fused/params.cuh"

enum { SPLIT_ROWS = 2, SPLIT_VECTOR = 8 }; /* a block's tokens, and a thread's channels of each */

typedef struct {
  const float *weight, *bias; /* the bias may be null */
} split_norm;

typedef struct {
  token_rows tokens;
  const u16 *change;
  u16 *normed, *remainder;
  float *moments; /* each token's mean and standard deviation */
  split_norm previous, norm;
  float eps;
} split_params;

#endif
