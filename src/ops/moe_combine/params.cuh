/* The parameters of this folder's kernel. */
#ifndef KILN_OPS_MOE_COMBINE_PARAMS_CUH
#define KILN_OPS_MOE_COMBINE_PARAMS_CUH

#include "ptx/types.cuh"

typedef struct {
  const void *x;
  i64 row_count, columns, pitch, step; /* x's */
  strided_rows rows;                   /* of int32; with NULL data, each result has the row of its own number */
  strided_rows out;
  i64 tasks;
  i64 strips, top_k; /* for combining */
} combine_params;

#endif
