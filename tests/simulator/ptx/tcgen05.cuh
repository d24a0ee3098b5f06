/* The simulator's twin of src/ptx/tcgen05.cuh. */
#ifndef KILN_PTX_TCGEN05_CUH
#define KILN_PTX_TCGEN05_CUH

#include "ptx/cluster.cuh"

SIMULATED void tcgen05_allocate(int blocks, u32 *address, int columns);
SIMULATED void tcgen05_free(int blocks, u32 address, int columns);
SIMULATED bool warp_elect(void);
SIMULATED void tcgen05_multiply(int blocks, int operand_bytes, u32 sums, u64 a, u64 b, u32 product, bool keep);
SIMULATED void tcgen05_commit(int blocks, mbarrier *barrier);
SIMULATED void tcgen05_load(float *sums, u32 address);
SIMULATED void tcgen05_load_wait(void);
SIMULATED void tcgen05_fence_before(void);
SIMULATED void tcgen05_fence_after(void);
SIMULATED void tma_pair_load_3d(void *to, const tensor_map *map, mbarrier *barrier, int x, int y, int z);

#endif
