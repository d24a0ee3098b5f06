/* The parameters of this folder's kernels. */
#ifndef KILN_OPS_NORM_PARAMS_CUH
#define KILN_OPS_NORM_PARAMS_CUH

#include "ops/rows/params.cuh"

typedef struct {
  float eps, weight_offset;
  row_params rows;
} norm_params;

#endif
