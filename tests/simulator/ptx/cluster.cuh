/* The simulator's twin of src/ptx/cluster.cuh. */
#ifndef KILN_PTX_CLUSTER_CUH
#define KILN_PTX_CLUSTER_CUH

#include "ptx/barrier.cuh"

SIMULATED int cluster_rank(void);
SIMULATED void cluster_arrive_relaxed(void);
SIMULATED void cluster_wait(void);
SIMULATED void cluster_send(u32 *to, int rank, const u32 *words, mbarrier *barrier);

#endif
