/* The simulator's twin of src/ptx/tma.cuh. */
#ifndef KILN_PTX_TMA_CUH
#define KILN_PTX_TMA_CUH

#include "ptx/barrier.cuh"

SIMULATED void tma_prefetch_map(const tensor_map *map);
SIMULATED void tma_load_3d(void *to, const tensor_map *map, mbarrier *barrier, int x, int y, int z);
SIMULATED void tma_load_4d(void *to, const tensor_map *map, mbarrier *barrier, int x, int y, int z, int w);
#define tma_stream_4d tma_load_4d
SIMULATED void tma_multicast_3d(void *to, const tensor_map *map, mbarrier *barrier, int x, int y, int z, u16 ranks);
SIMULATED void async_proxy_fence(void);
SIMULATED void tma_store_3d(const tensor_map *map, const void *from, int x, int y, int z);
SIMULATED void tma_add_3d(const tensor_map *map, const void *from, int x, int y, int z);
SIMULATED void bulk_store(void *to, const void *from, int bytes);
SIMULATED void bulk_add(float *to, const float *from, int bytes);
SIMULATED void tma_store_commit(void);
SIMULATED void tma_store_wait(int pending);
SIMULATED void tma_store_finish(void);

#endif
