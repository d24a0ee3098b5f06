/* The parameters of this folder's kernel. */
#ifndef KILN_OPS_MOE_COMBINE_PARAMS_CUH
#define KILN_OPS_MOE_COMBINE_PARAMS_CUH

#include "ptx/types.cuh"

typedef struct {
  const void *x;
  const float *weights;
  i64 row_count, columns, pitch, step, weight_step;
  strided_rows rows, out;
  i64 tokens, strips, top_k;
} combine_params;

#endif
