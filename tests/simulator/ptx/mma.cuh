/* The simulator's twin of src/ptx/mma.cuh. */
#ifndef KILN_PTX_MMA_CUH
#define KILN_PTX_MMA_CUH

#include "ptx/thread.cuh"

SIMULATED void mma(int m, int n, int a_dtype, int b_dtype, float *sums, const u32 *a, const u32 *b);
SIMULATED u32 round_to_tf32(u32 bits);

#endif
