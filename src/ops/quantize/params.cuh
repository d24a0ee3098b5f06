/* The parameters of this folder's kernel. */
#ifndef KILN_OPS_QUANTIZE_PARAMS_CUH
#define KILN_OPS_QUANTIZE_PARAMS_CUH

#include "ptx/types.cuh"

/* A scale for each region takes one launch. One for the whole tensor takes two. */
enum { QUANTIZE_REGIONS, QUANTIZE_MEASURE, QUANTIZE_APPLY };

typedef struct {
  void *data;
  i64 row, column; /* strides */
} quantize_matrix;

typedef struct {
  quantize_matrix x, out, scale;
  float *largest; /* for the whole tensor: one for each block */
  i64 rows, columns;
  i64 region_columns, regions_across, regions;
} quantize_params;

#endif
