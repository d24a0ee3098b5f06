/* The parameters of this folder's kernel. */
#ifndef KILN_OPS_COLUMN_SUM_PARAMS_CUH
#define KILN_OPS_COLUMN_SUM_PARAMS_CUH

#include "ptx/types.cuh"

typedef struct {
  strided_rows x, out; /* `out` has a row for each band */
  i64 rows, columns, strips, bands;
} column_sum_params;

#endif
