/* Fills L2 with zeros, or waits and meanwhile counts cycles. Asked for neither, it is the empty kernel. */
#include "measure/gate_params.cuh"
#include "ptx/clock.cuh"

/* Reading leaves the cache clean. Writing would leave the next kernel to pay for the write-backs. */
DEVICE void fill_cache(const gate_params *params) {
  i64 first = (i64)block_index() * THREADS + thread_index(), step = (i64)block_count() * THREADS;
  u32 seen = 0;
  for (i64 i = first; i < params->sectors; i += step) seen |= params->zeros[i * (SECTOR_BYTES / 4)];
  if (seen) params->reading->cycles = 0; /* never, but the compiler must keep the loads */
}

/* Starting and ending just as the time steps makes the reading exact, however coarse the steps are. */
DEVICE void wait_and_count(const gate_params *params) {
  u64 before = clock_nanoseconds(), start = before;
  while (start == before) start = clock_nanoseconds();
  u64 first_cycle = clock_cycles(), now = start;
  while (now - start < params->nanoseconds) now = clock_nanoseconds();
  params->reading->cycles = clock_cycles() - first_cycle;
  params->reading->nanoseconds = now - start;
}

KERNEL(gate, gate_params) {
  if (params.sectors) fill_cache(&params);
  if (params.nanoseconds && thread_index() == 0) wait_and_count(&params);
}
