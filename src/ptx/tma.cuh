/* Asynchronous copies of boxes between global and shared memory (TMA). One thread issues each. Coordinates count
 * elements, last dimension first. Outside the tensor, loads give zeros and stores are dropped, but for those
 * in a row's last 16 bytes. */
#ifndef KILN_PTX_TMA_CUH
#define KILN_PTX_TMA_CUH

#include "ptx/barrier.cuh"

DEVICE void tma_prefetch_map(const tensor_map *map) { asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory"); }

/* A load counts its whole box towards the bytes that `barrier` expects. */
DEVICE void tma_load_3d(void *to, const tensor_map *map, mbarrier *barrier, int x, int y, int z) {
  asm volatile("cp.async.bulk.tensor.3d." OWN_SHARED ".global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%3, %4, %5}], [%2];"
               :
               : "r"(shared_address(to)), "l"(map), "r"(shared_address(barrier)), "r"(x), "r"(y), "r"(z)
               : "memory");
}

DEVICE void tma_load_4d(void *to, const tensor_map *map, mbarrier *barrier, int x, int y, int z, int w) {
  asm volatile("cp.async.bulk.tensor.4d." OWN_SHARED ".global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%3, %4, %5, %6}], [%2];"
               :
               : "r"(shared_address(to)), "l"(map), "r"(shared_address(barrier)), "r"(x), "r"(y), "r"(z), "r"(w)
               : "memory");
}

/* The same for data that is read once, which L2 then drops first. */
DEVICE void tma_stream_4d(void *to, const tensor_map *map, mbarrier *barrier, int x, int y, int z, int w) {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  asm volatile("cp.async.bulk.tensor.4d." OWN_SHARED ".global.mbarrier::complete_tx::bytes.L2::cache_hint"
               " [%0], [%1, {%3, %4, %5, %6}], [%2], %7;"
               :
               : "r"(shared_address(to)), "l"(map), "r"(shared_address(barrier)), "r"(x), "r"(y), "r"(z), "r"(w),
                 "l"(policy)
               : "memory");
}

/* Loads into the same place, and signals the same barrier, in each block of the cluster whose bit is set in `ranks`. */
DEVICE void tma_multicast_3d(void *to, const tensor_map *map, mbarrier *barrier, int x, int y, int z, u16 ranks) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
               " [%0], [%1, {%3, %4, %5}], [%2], %6;"
               :
               : "r"(shared_address(to)), "l"(map), "r"(shared_address(barrier)), "r"(x), "r"(y), "r"(z), "h"(ranks)
               : "memory");
}

/* Every thread that wrote shared memory calls this, before the barrier after which TMA or wgmma reads it. */
DEVICE void async_proxy_fence(void) { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

DEVICE void tma_store_3d(const tensor_map *map, const void *from, int x, int y, int z) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];"
               :
               : "l"(map), "r"(shared_address(from)), "r"(x), "r"(y), "r"(z)
               : "memory");
}

/* The same, but it adds to what is there. */
DEVICE void tma_add_3d(const tensor_map *map, const void *from, int x, int y, int z) {
  asm volatile("cp.reduce.async.bulk.tensor.3d.global.shared::cta.add.bulk_group [%0, {%2, %3, %4}], [%1];"
               :
               : "l"(map), "r"(shared_address(from)), "r"(x), "r"(y), "r"(z)
               : "memory");
}

/* These store, or atomically add as floats, a run of bytes. Its size and both addresses are multiples of 16. */
DEVICE void bulk_store(void *to, const void *from, int bytes) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
               :
               : "l"(to), "r"(shared_address(from)), "r"(bytes)
               : "memory");
}

DEVICE void bulk_add(float *to, const float *from, int bytes) {
  asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;"
               :
               : "l"(to), "r"(shared_address(from)), "r"(bytes)
               : "memory");
}

/* Closes a group of this thread's stores. */
DEVICE void tma_store_commit(void) { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/* Waits until all but this thread's latest `pending` groups, a constant, have read their shared memory. */
#define tma_store_wait(pending) asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(pending) : "memory")

/* Waits until all of this thread's groups have been written. */
DEVICE void tma_store_finish(void) { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

#endif
