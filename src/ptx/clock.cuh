/* The GPU's clocks. */
#ifndef KILN_PTX_CLOCK_CUH
#define KILN_PTX_CLOCK_CUH

#include "ptx/thread.cuh"

/* This SM's cycles. */
DEVICE u64 clock_cycles(void) { return (u64)clock64(); }

/* Real time. It moves in steps: of 32 on Hopper, and of about 1000 on earlier GPUs. */
DEVICE u64 clock_nanoseconds(void) {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

#endif
