/* Atomic operations on global memory, at the scope of the whole GPU. */
#ifndef KILN_PTX_ATOMIC_CUH
#define KILN_PTX_ATOMIC_CUH

#include "ptx/thread.cuh"

/* These order no other access. The first gives the value before the addition. */
DEVICE u32 atomic_add_u32(u32 *counter, u32 value) {
  u32 before;
  asm volatile("atom.relaxed.gpu.global.add.u32 %0, [%1], %2;" : "=r"(before) : "l"(counter), "r"(value) : "memory");
  return before;
}

DEVICE void atomic_add_float(float *sum, float value) {
  asm volatile("red.relaxed.gpu.global.add.f32 [%0], %1;" ::"l"(sum), "f"(value) : "memory");
}

/* What a thread wrote before add_release() is visible to one whose load_acquire() has seen the addition. A loop that
 * waits for another block must poll with load_acquire(). */
DEVICE void add_release(u32 *counter, u32 value) {
  asm volatile("red.release.gpu.global.add.u32 [%0], %1;" ::"l"(counter), "r"(value) : "memory");
}

/* Both at once. It gives the value before the addition. */
DEVICE u32 add_acquire_release(u32 *counter, u32 value) {
  u32 before;
  asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], %2;" : "=r"(before) : "l"(counter), "r"(value) : "memory");
  return before;
}

DEVICE u32 load_acquire(const u32 *counter) {
  u32 value;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
  return value;
}

#endif
