/* Each block of a pair gathers three runs of THREADS words and writes them out: run `rank` of the input, and then
 * 100 * rank + lane from each block. */
#include "ptx/bulk.cuh"
#include "ptx/tma.cuh"

enum { RUNS = 3, RUN_BYTES = 4 * THREADS };

typedef struct {
  ALIGNAS(16) u32 runs[RUNS][THREADS];
  mbarrier arrived;
} shared_state;

KERNEL(runs, probe_params) {
  shared_state *shared = (shared_state *)shared_memory();
  int lane = thread_index(), rank = cluster_rank();
  const u32 *in = (const u32 *)params.in;
  shared->runs[1 + rank][lane] = 100 * rank + lane;
  async_proxy_fence();
  if (lane == 0) {
    barrier_init(&shared->arrived, 1);
    barrier_init_fence();
  }
  cluster_sync();
  if (lane == 0) {
    bulk_prefetch(in, 2 * RUN_BYTES);
    barrier_expect(&shared->arrived, (RUNS - 1) * RUN_BYTES);
    bulk_load(shared->runs[0], in + rank * THREADS, RUN_BYTES, &shared->arrived);
    bulk_send(shared->runs[1 + rank], 1 - rank, RUN_BYTES, &shared->arrived);
  }
  barrier_wait(&shared->arrived, 0);
  for (int run = 0; run < RUNS; run++)
    ((u32 *)params.out)[(rank * RUNS + run) * THREADS + lane] = shared->runs[run][lane];
  cluster_sync();
}
