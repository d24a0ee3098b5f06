/* Entry points, thread indices, barriers among threads, and exchanges within a warp. */
#ifndef KILN_PTX_THREAD_CUH
#define KILN_PTX_THREAD_CUH

#include "ptx/types.cuh"

#define DEVICE static __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

/* Starts a kernel's entry point, which gets its parameters as `params`. Grids and blocks have one dimension. */
#define KERNEL(name, type) \
  extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) name(const __grid_constant__ type params)

/* The compiler moves what follows from this index out of every loop, and holds it in registers throughout. A kernel
 * that cannot spare them defines FRESH_THREAD_INDEX, and has it worked out where it is needed. */
DEVICE int thread_index(void) {
#ifdef FRESH_THREAD_INDEX
  int index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  __builtin_assume(index >= 0 && index < THREADS);
  return index;
#else
  return (int)threadIdx.x;
#endif
}

DEVICE int block_index(void) { return (int)blockIdx.x; }
DEVICE int block_count(void) { return (int)gridDim.x; }

/* The block's SHARED_BYTES of shared memory, aligned to 1024. A kernel casts one struct over it. */
DEVICE void *shared_memory(void) {
  extern __shared__ __align__(1024) char block_shared_memory[];
  return block_shared_memory;
}

DEVICE u32 shared_address(const void *pointer) { return (u32)__cvta_generic_to_shared(pointer); }

DEVICE void warp_sync(void) { __syncwarp(); }
DEVICE void block_sync(void) { __syncthreads(); }
DEVICE void cluster_sync(void) { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

/* The same meeting, but it publishes no writes, and so need not wait for them. */
DEVICE void cluster_meet(void) { asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory"); }

/* Barrier `id`, from 1 to 15, opens when `threads` have arrived at it or are waiting on it. Whole warps take part. */
DEVICE void named_sync(int id, int threads) { asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory"); }
DEVICE void named_arrive(int id, int threads) { asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory"); }

/* All 32 lanes take part in each of these. */
DEVICE float shuffle_xor(float value, int lanes) { return __shfl_xor_sync(~0U, value, lanes); }
DEVICE int shuffle_from(int value, int lane, int lanes) {
  return __shfl_sync(~0U, value, lane, lanes);
} /* in each run */
DEVICE u32 warp_ballot(bool vote) { return __ballot_sync(~0U, vote); }

/* Lane 0's value. It shows the compiler that what follows from it belongs in uniform registers. */
DEVICE int warp_uniform(int value) { return __shfl_sync(~0U, value, 0); }

/* The same value. The compiler cannot tell, so it works out nothing that follows from it beforehand. */
DEVICE u32 opaque(u32 value) {
  asm volatile("" : "+r"(value)::"memory");
  return value;
}

DEVICE void prefetch_to_l2(const void *address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

/* A whole warpgroup shrinks or grows to `count` registers a thread: a constant multiple of 8. */
#define registers_release(count) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(count))
#define registers_claim(count) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(count))

/* Waits until the kernel before this one in the stream has finished, and lets the one after it start setting up.
 * In a kernel that `starts_early`, every thread calls this before it touches global memory. */
DEVICE void await_previous_kernel(void) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/* The two halves of that. The next kernel's blocks take whatever room they find, and so end up unevenly spread if this
 * kernel leaves some SMs emptier than others. Such a kernel admits them only when it is nearly done. */
DEVICE void await_previous_only(void) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

DEVICE void admit_next_kernel(void) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

#endif
