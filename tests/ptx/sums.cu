/* Stores a run of floats, and then adds it to its own second half and to what follows. */
#include "ptx/tma.cuh"

KERNEL(sums, probe_params) {
  float *run = (float *)shared_memory(), *out = (float *)params.out;
  run[thread_index()] = (float)thread_index();
  async_proxy_fence();
  block_sync();
  if (thread_index() > 0) return;
  bulk_store(out, run, 4 * THREADS);
  tma_store_commit();
  tma_store_finish();
  bulk_add(out + THREADS / 2, run, 4 * THREADS);
  tma_store_commit();
  tma_store_finish();
}
