/* The simulator's twin of src/ptx/thread.cuh. */
#ifndef KILN_PTX_THREAD_CUH
#define KILN_PTX_THREAD_CUH

#include "ptx/types.cuh"

#define DEVICE static inline
#define UNROLL
#define ROLLED

/* Marks a function that the simulator exports for kernels to call. */
#define SIMULATED __attribute__((visibility("default")))

/* What a compiled kernel exports, under its name with "kernel_" before it. */
typedef struct {
  void (*run)(const void *params);
  int params_size, threads, blocks_per_sm, cluster, shared_bytes;
  int arch, real_arch; /* whose instructions it may use, and which GPUs load it */
} kernel_entry;

#define KERNEL(name, type) KERNEL_NAMED(name, type)
#define KERNEL_NAMED(name, type)                                                                                    \
  static void name(const type params);                                                                              \
  __attribute__((no_sanitize("thread"))) static void kernel_entry_of_##name(const void *params) {                   \
    name(*(const type *)params);                                                                                    \
  }                                                                                                                 \
  const kernel_entry kernel_##name = {kernel_entry_of_##name, (int)sizeof(type),  THREADS,  BLOCKS_PER_SM, CLUSTER, \
                                      SHARED_BYTES,           __CUDA_ARCH__ / 10, REAL_ARCH};                       \
  static void name(const type params)

SIMULATED int thread_index(void);
SIMULATED int block_index(void);
SIMULATED int block_count(void);
SIMULATED void *shared_memory(void);
SIMULATED u32 shared_address(const void *pointer);

SIMULATED void warp_sync(void);
SIMULATED void block_sync(void);
SIMULATED void cluster_sync(void);
DEVICE void cluster_meet(void) { cluster_sync(); }
DEVICE u32 opaque(u32 value) { return value; }
DEVICE void prefetch_to_l2(const void *address) { (void)*(const volatile char *)address; }
SIMULATED void named_sync(int id, int threads);
SIMULATED void named_arrive(int id, int threads);

SIMULATED float shuffle_xor(float value, int lanes);
SIMULATED int shuffle_from(int value, int lane, int lanes);
SIMULATED u32 warp_ballot(bool vote);
SIMULATED int warp_uniform(int value);

SIMULATED void registers_release(int count);
SIMULATED void registers_claim(int count);

SIMULATED void await_previous_kernel(void);
DEVICE void await_previous_only(void) { await_previous_kernel(); }
DEVICE void admit_next_kernel(void) {}

/* CUDA declares the functions of math.h everywhere. That header would be a seventh of a kernel's compile time. */
#ifdef __CUDA_ARCH__
float fabsf(float), sqrtf(float), rintf(float), roundf(float), truncf(float), floorf(float), ceilf(float);
float expf(float), exp2f(float), expm1f(float), logf(float), log2f(float), log1pf(float);
float sinf(float), cosf(float), tanhf(float), erff(float), erfcf(float);
float fminf(float, float), fmaxf(float, float), powf(float, float), copysignf(float, float), fmaf(float, float, float);
#else
#include <math.h>
#endif
SIMULATED float rsqrtf(float x);

#endif
