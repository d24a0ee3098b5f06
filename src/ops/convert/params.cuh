/* The parameters of this folder's kernels. */
#ifndef KILN_OPS_CONVERT_PARAMS_CUH
#define KILN_OPS_CONVERT_PARAMS_CUH

#include "ptx/types.cuh"

enum { CONVERT_THREADS = 256, CONVERT_VECTOR = 8, CONVERT_TILE = CONVERT_THREADS * CONVERT_VECTOR };

typedef struct {
  const void *x;
  void *out;
  i64 count;
} convert_vector_params;

typedef struct {
  convert_vector_params flat;
  strided x, out;
} convert_general_params;

#endif
