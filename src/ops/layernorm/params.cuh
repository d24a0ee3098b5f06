/* The parameters of this folder's kernels. */
#ifndef KILN_OPS_LAYERNORM_PARAMS_CUH
#define KILN_OPS_LAYERNORM_PARAMS_CUH

#include "ptx/types.cuh"

typedef struct {
  strided_rows x, weight, bias, residual, out, sum;
  const u8 *mask;
  strided mask_layout;
  i64 rows, width;
  float eps;
} layernorm_general_params;

typedef struct {
  const void *x, *weight, *bias, *residual;
  void *out, *sum;
  const u8 *mask;
  i64 x_pitch, residual_pitch, out_pitch, sum_pitch;
  i64 rows;
  float eps;
  strided mask_layout;
} layernorm_vector_params;

#endif
