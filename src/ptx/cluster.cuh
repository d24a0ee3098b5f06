/* Reaching the shared memory of the cluster's other blocks. A pointer into this block's shared memory stands for the
 * same place in block `rank`, which must have started and must not exit before the access is over. */
#ifndef KILN_PTX_CLUSTER_CUH
#define KILN_PTX_CLUSTER_CUH

#include "ptx/barrier.cuh"

DEVICE int cluster_rank(void) {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

/* The two halves of cluster_sync(), for a thread with work to do between them. This arrival publishes nothing but what
 * barrier_init_fence() covers, and so waits for nothing. */
DEVICE void cluster_arrive_relaxed(void) { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
DEVICE void cluster_wait(void) { asm volatile("barrier.cluster.wait;" ::: "memory"); }

DEVICE u32 cluster_address(const void *pointer, int rank) {
  u32 address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(pointer)), "r"(rank));
  return address;
}

/* Stores four words, aligned to 16 bytes, without waiting. They count towards the bytes that `barrier`, in the same
 * block as they are, expects. */
DEVICE void cluster_send(u32 *to, int rank, const u32 *words, mbarrier *barrier) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, [%1];"
               :
               : "r"(cluster_address(to, rank)), "r"(cluster_address(barrier, rank)), "r"(words[0]), "r"(words[1]),
                 "r"(words[2]), "r"(words[3])
               : "memory");
}

#endif
