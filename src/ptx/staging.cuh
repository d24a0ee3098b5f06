/* A warp's way out for its sums: through its own boxes of shared memory, from which TMA stores them. Plain C. */
#ifndef KILN_PTX_STAGING_CUH
#define KILN_PTX_STAGING_CUH

#include "ptx/tile.cuh"
#include "ptx/tma.cuh"

enum { WARP_ROWS = 16 };

/* Rounds a box's worth of sums into `box`, which is the next in turn of the warp's `boxes` (1 or 2). Lane 0 may then
 * store it and commit; before the kernel ends, that lane waits for all its stores. */
DEVICE void stage_sums(void *box, int boxes, int width, int dtype, const float *sums) {
  if (thread_index() % WARP == 0) {
    if (boxes == 1) tma_store_wait(0);
    if (boxes == 2) tma_store_wait(1);
  }
  warp_sync();
  store_sums(box, width, dtype, sums);
  async_proxy_fence();
  warp_sync();
}

#endif
