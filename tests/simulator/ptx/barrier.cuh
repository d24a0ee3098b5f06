/* The simulator's twin of src/ptx/barrier.cuh. */
#ifndef KILN_PTX_BARRIER_CUH
#define KILN_PTX_BARRIER_CUH

#include "ptx/thread.cuh"

typedef u64 mbarrier;

SIMULATED void barrier_init(mbarrier *barrier, int arrivals);
SIMULATED void barrier_init_fence(void);
SIMULATED void barrier_wait(mbarrier *barrier, u32 parity);
SIMULATED void barrier_arrive(mbarrier *barrier);
SIMULATED void barrier_arrive_at(mbarrier *barrier, int rank);
SIMULATED void barrier_expect(mbarrier *barrier, int bytes);

#endif
