/* Barriers in shared memory (mbarrier). A phase ends when its arrivals, and the bytes that it was told to expect,
 * have all come. */
#ifndef KILN_PTX_BARRIER_CUH
#define KILN_PTX_BARRIER_CUH

#include "ptx/thread.cuh"

typedef u64 mbarrier;

/* Where a bulk copy into the block's own shared memory goes. On sm_120 the older form becomes a function call. */
#if __CUDA_ARCH__ >= 1200
#define OWN_SHARED "shared::cta"
#else
#define OWN_SHARED "shared::cluster"
#endif

DEVICE void barrier_init(mbarrier *barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals) : "memory");
}

/* Goes after barrier_init() and before the block_sync() or cluster_meet() that publishes the barriers. */
DEVICE void barrier_init_fence(void) { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

/* Waits for the end of the phase with this parity. A new barrier counts as having ended one of parity 1. */
DEVICE void barrier_wait(mbarrier *barrier, u32 parity) {
  asm volatile("{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again;}"
               :
               : "r"(shared_address(barrier)), "r"(parity)
               : "memory");
}

DEVICE void barrier_arrive(mbarrier *barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

/* Arrives at the same barrier in the cluster's block `rank`. */
DEVICE void barrier_arrive_at(mbarrier *barrier, int rank) {
  asm volatile("{.reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
               "mbarrier.arrive.shared::cluster.b64 _, [remote];}"
               :
               : "r"(shared_address(barrier)), "r"(rank)
               : "memory");
}

/* Arrives, and has the phase also wait for `bytes` of copies. */
DEVICE void barrier_expect(mbarrier *barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes)
               : "memory");
}

#endif
