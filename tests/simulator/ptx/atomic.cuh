/* The simulator's twin of src/ptx/atomic.cuh. */
#ifndef KILN_PTX_ATOMIC_CUH
#define KILN_PTX_ATOMIC_CUH

#include "ptx/thread.cuh"

SIMULATED u32 atomic_add_u32(u32 *counter, u32 value);
SIMULATED void atomic_add_float(float *sum, float value);
SIMULATED void add_release(u32 *counter, u32 value);
SIMULATED u32 add_acquire_release(u32 *counter, u32 value);
SIMULATED u32 load_acquire(const u32 *counter);

#endif
