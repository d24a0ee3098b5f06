/* The simulator's twin of src/ptx/bulk.cuh. */
#ifndef KILN_PTX_BULK_CUH
#define KILN_PTX_BULK_CUH

#include "ptx/cluster.cuh"

SIMULATED void bulk_load(void *to, const void *from, int bytes, mbarrier *barrier);
SIMULATED void bulk_send(void *place, int rank, int bytes, mbarrier *barrier);
SIMULATED void bulk_prefetch(const void *from, int bytes);

#endif
