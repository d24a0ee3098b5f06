/* The simulator's twin of src/ptx/wgmma.cuh. */
#ifndef KILN_PTX_WGMMA_CUH
#define KILN_PTX_WGMMA_CUH

#include "ptx/thread.cuh"

#define WGMMA_NEEDS_SUMS_SET 0

SIMULATED void wgmma_fence(void);
SIMULATED void wgmma_commit(void);
SIMULATED void wgmma_wait(int pending);
SIMULATED void wgmma_pin(float *sums, int count);
SIMULATED void wgmma_pin_words(u32 *words, int count);
SIMULATED void wgmma_shared(int n, int dtype, float *sums, u64 a, bool a_transposed, u64 b, bool b_transposed,
                            bool keep);
SIMULATED void wgmma_registers(int n, int dtype, float *sums, const u32 *a, u64 b, bool b_transposed, bool keep);
SIMULATED void wgmma_fp8(int n, int a_dtype, int b_dtype, float *sums, u64 a, u64 b, bool keep);
SIMULATED void wgmma_tf32(int n, float *sums, u64 a, u64 b, bool keep);

#endif
