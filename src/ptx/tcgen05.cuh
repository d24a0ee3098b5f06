/* Blackwell's matrix instruction (sm_100 and sm_103), whose sums are in tensor memory: 128 lanes of 512 columns of
 * fp32 in each block. tensor_memory.cuh has the addresses and the descriptors. None of this has run on hardware.
 *
 * `blocks` is a constant, the same throughout a kernel. With 2, a cluster of two works as a pair: each
 * holds half the rows of a and of the sums, and half the columns of b, and the first issues the products for both.
 *
 * Threads hand tensor memory to each other by tcgen05_fence_before(), a barrier, and tcgen05_fence_after(). A commit
 * stands for the first two. */
#ifndef KILN_PTX_TCGEN05_CUH
#define KILN_PTX_TCGEN05_CUH

#include "ptx/cluster.cuh"

/* Emits `before`.cta_group::`blocks``after`. */
#define TCGEN05_ASM(blocks, before, after, ...)                           \
  do {                                                                    \
    if ((blocks) == 1)                                                    \
      asm volatile(before ".cta_group::1" after::__VA_ARGS__ : "memory"); \
    else                                                                  \
      asm volatile(before ".cta_group::2" after::__VA_ARGS__ : "memory"); \
  } while (0)

/* One whole warp takes a power of two of columns, from 32 to 512, and puts their address in shared memory. A block can
 * do so once. In a pair the same warp of both calls it, after a cluster barrier has shown that both have started. */
DEVICE void tcgen05_allocate(int blocks, u32 *address, int columns) {
  TCGEN05_ASM(blocks, "tcgen05.alloc", ".sync.aligned.shared::cta.b32 [%0], %1;", "r"(shared_address(address)),
              "r"(columns));
  TCGEN05_ASM(blocks, "tcgen05.relinquish_alloc_permit", ".sync.aligned;", );
}

/* That warp gives them back before the kernel ends, once all of the block or pair is done with them. */
DEVICE void tcgen05_free(int blocks, u32 address, int columns) {
  TCGEN05_ASM(blocks, "tcgen05.dealloc", ".sync.aligned.b32 %0, %1;", "r"(address), "r"(columns));
}

/* True in one lane of a whole warp, always the same. It shows the compiler that only one thread issues what follows. */
DEVICE bool warp_elect(void) {
  u32 elected;
  asm volatile("{.reg .pred one; elect.sync _|one, ~0; selp.u32 %0, 1, 0, one;}" : "=r"(elected));
  return elected;
}

/* One thread starts sums = a @ b' + (keep ? sums : 0) over 32 bytes of K. The operands' size is a constant. Float32 is
 * truncated to TF32. */
DEVICE void tcgen05_multiply(int blocks, int operand_bytes, u32 sums, u64 a, u64 b, u32 product, bool keep) {
#define TCGEN05_MULTIPLY(kind)                                                                                    \
  TCGEN05_ASM(blocks, "{.reg .pred keep; setp.ne.b32 keep, %4, 0; tcgen05.mma", kind " [%0], %1, %2, %3, keep;}", \
              "r"(sums), "l"(a), "l"(b), "r"(product), "r"((int)keep))
  if (operand_bytes == 1) TCGEN05_MULTIPLY(".kind::f8f6f4");
  if (operand_bytes == 2) TCGEN05_MULTIPLY(".kind::f16");
  if (operand_bytes == 4) TCGEN05_MULTIPLY(".kind::tf32");
#undef TCGEN05_MULTIPLY
}

/* Once all of this thread's products so far have finished, `barrier` gets one arrival: in both blocks of a pair. */
DEVICE void tcgen05_commit(int blocks, mbarrier *barrier) {
  if (blocks == 1)
    asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];"
                 :
                 : "r"(shared_address(barrier))
                 : "memory");
  else
    asm volatile("tcgen05.commit.cta_group::2.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 [%0], %1;"
                 :
                 : "r"(shared_address(barrier)), "h"((u16)3)
                 : "memory");
}

/* A warp starts to load 16 lanes by 16 columns, as 8 sums for each thread in the layout of tile.cuh. Warp w reaches
 * only the 32 lanes from 32 * (w % 4). */
DEVICE void tcgen05_load(float *sums, u32 address) {
  asm volatile("tcgen05.ld.sync.aligned.16x256b.x2.b32 {%0, %1, %2, %3, %4, %5, %6, %7}, [%8];"
               : "=f"(sums[0]), "=f"(sums[1]), "=f"(sums[2]), "=f"(sums[3]), "=f"(sums[4]), "=f"(sums[5]),
                 "=f"(sums[6]), "=f"(sums[7])
               : "r"(address)
               : "memory");
}

/* The whole warp waits for its loads. */
DEVICE void tcgen05_load_wait(void) { asm volatile("tcgen05.wait::ld.sync.aligned;" ::: "memory"); }

DEVICE void tcgen05_fence_before(void) { asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory"); }
DEVICE void tcgen05_fence_after(void) { asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory"); }

/* As tma_load_3d(), but the bytes count towards the barrier in the first block of the pair. */
DEVICE void tma_pair_load_3d(void *to, const tensor_map *map, mbarrier *barrier, int x, int y, int z) {
  asm volatile("cp.async.bulk.tensor.3d.cta_group::2.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%3, %4, %5}], [%2];"
               :
               : "r"(shared_address(to)), "l"(map), "r"(cluster_address(barrier, 0)), "r"(x), "r"(y), "r"(z)
               : "memory");
}

#endif
