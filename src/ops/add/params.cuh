/* The parameters of this folder's kernels. */
#ifndef KILN_OPS_ADD_PARAMS_CUH
#define KILN_OPS_ADD_PARAMS_CUH

#include "ptx/types.cuh"

typedef struct {
  const void *a, *b;
  void *out;
  i64 count;
} add_vector_params;

typedef struct {
  add_vector_params flat;
  strided a, b, out;
} add_general_params;

#endif
