/* The parameters of this folder's kernel. */
#ifndef KILN_OPS_SCALE_PARAMS_CUH
#define KILN_OPS_SCALE_PARAMS_CUH

#include "ops/rows/params.cuh"

typedef struct {
  const float *factor, *divisor; /* either may be NULL */
  row_params rows;
} scale_params;

#endif
