/* Asynchronous copies of plain runs of bytes. One thread issues each. Addresses and sizes are multiples of 16, and the
 * bytes count towards those that `barrier`, in the block that receives them, expects. */
#ifndef KILN_PTX_BULK_CUH
#define KILN_PTX_BULK_CUH

#include "ptx/cluster.cuh"

/* From global to shared memory. */
DEVICE void bulk_load(void *to, const void *from, int bytes, mbarrier *barrier) {
  asm volatile("cp.async.bulk." OWN_SHARED ".global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               :
               : "r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(barrier))
               : "memory");
}

/* From this block's shared memory, after async_proxy_fence(), to the same place in block `rank`. The source must not
 * change until that block has seen the bytes arrive. */
DEVICE void bulk_send(void *place, int rank, int bytes, mbarrier *barrier) {
  asm volatile("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               :
               : "r"(cluster_address(place, rank)), "r"(shared_address(place)), "r"(bytes),
                 "r"(cluster_address(barrier, rank))
               : "memory");
}

/* From global memory into L2, as a hint. */
DEVICE void bulk_prefetch(const void *from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

#endif
