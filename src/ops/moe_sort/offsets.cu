/* Offsets from counts, in one block. */
#include "ops/moe_sort/scan.cuh"

KERNEL(moe_offsets, offsets_params) {
  u32 *counts = (u32 *)shared_memory();
  await_previous_kernel();
  for (int e = thread_index(); e <= params.experts; e += THREADS) {
    i64 count = e < params.experts ? load_integer(params.counts.data, DTYPE, place(&params.counts, e)) : 0;
    counts[e] = count < 0 ? 0 : (u32)min_i64(count, MOE_MAX_ROWS);
  }
  scan_counts(counts, params.experts + 1, &params.offsets);
}
