/* The simulator's twin of src/ptx/clock.cuh. */
#ifndef KILN_PTX_CLOCK_CUH
#define KILN_PTX_CLOCK_CUH

#include "ptx/thread.cuh"

SIMULATED u64 clock_cycles(void);
SIMULATED u64 clock_nanoseconds(void);

#endif
