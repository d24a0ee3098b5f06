/* The parameters of this folder's kernel. */
#ifndef KILN_OPS_POOL_PARAMS_CUH
#define KILN_OPS_POOL_PARAMS_CUH

#include "ptx/types.cuh"

typedef struct {
  void *data;
  i64 sequence, token, channel; /* strides */
} pool_tensor;

typedef struct {
  pool_tensor x, mask, out;
  i64 sequences, length, width;
} pool_params;

#endif
