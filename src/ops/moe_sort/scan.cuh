/* What this folder's kernels share: places in arrays, and running sums of counts. */
#ifndef KILN_OPS_MOE_SORT_SCAN_CUH
#define KILN_OPS_MOE_SORT_SCAN_CUH

#include "ops/moe_sort/params.cuh"
#include "ptx/element.cuh"

DEVICE u32 add_counts(u32 a, u32 b) { return a + b < MOE_MAX_ROWS ? a + b : (u32)MOE_MAX_ROWS; }

DEVICE i64 place(const sort_array *array, int index) { return strided_offset(&array->layout, index); }

/* Replaces each of the block's `length` counts, in shared memory, with the sum of those before it, and writes these to
 * `offsets` too, unless that is NULL. Each lane of the first warp takes a run of them. */
DEVICE void scan_counts(u32 *counts, int length, const sort_array *offsets) {
  block_sync();
  int thread = thread_index(), run = (length + WARP - 1) / WARP;
  if (thread < WARP) {
    int first = thread * run, end = min_int(first + run, length);
    u32 total = 0, before = 0;
    for (int i = first; i < end; i++) total = add_counts(total, counts[i]);
    UNROLL for (int distance = 1; distance < WARP; distance *= 2) {
      u32 other = bits_from_float(shuffle_xor(float_from_bits(total), distance));
      if (thread & distance) before = add_counts(before, other);
      total = add_counts(total, other);
    }
    for (int i = first; i < end; i++) {
      u32 count = counts[i];
      counts[i] = before;
      before = add_counts(before, count);
    }
  }
  block_sync();
  for (int i = thread; offsets && i < length; i += THREADS) ((u32 *)offsets->data)[place(offsets, i)] = counts[i];
}

#endif
