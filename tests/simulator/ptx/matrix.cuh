/* The simulator's twin of src/ptx/matrix.cuh. */
#ifndef KILN_PTX_MATRIX_CUH
#define KILN_PTX_MATRIX_CUH

#include "ptx/thread.cuh"

SIMULATED void store_matrices(void *row, const u32 *words);
SIMULATED void load_matrices(u32 *words, const void *row);
SIMULATED void load_matrices_transposed(u32 *words, const void *row);

#endif
