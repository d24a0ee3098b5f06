/* The parameters of this folder's kernel. */
#ifndef KILN_OPS_MOE_ACTIVATION_PARAMS_CUH
#define KILN_OPS_MOE_ACTIVATION_PARAMS_CUH

#include "ptx/types.cuh"

/* How a row of pre has its gates. */
enum { UNGATED, GATES_FIRST, GATES_INTERLEAVED };

/* A matrix, or with only a pitch a vector. */
typedef struct {
  void *data;
  i64 pitch, step;
} activated_array;

typedef struct {
  activated_array pre, grad_out, weights, offsets;
  activated_array wide, postact, sums; /* `wide` is pre's gradient, or its copy */
  i64 rows, columns, offset_count;
} activated_params;

#endif
