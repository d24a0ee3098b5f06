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
  const u8 *flags; /* the mask's, or null */
  strided x, out, mask;
} convert_general_params;

enum { CONVERT_SIDE = 64 };

/* A tensor as matrices in its last two dimensions. */
typedef struct {
  void *data;
  strided starts;
  i64 row, column; /* strides */
} convert_matrices;

typedef struct {
  convert_matrices x, out;
  i64 rows, columns, tiles_down, tiles_across, tiles;
} convert_tiled_params;

#endif
