/* Sums and maxima across threads. Every thread gets the result, and the order is fixed. Plain C. */
#ifndef KILN_PTX_REDUCE_CUH
#define KILN_PTX_REDUCE_CUH

#include "ptx/math.cuh"

DEVICE int shuffle_xor_int(int value, int lanes) {
  return (int)bits_from_float(shuffle_xor(float_from_bits((u32)value), lanes));
}

DEVICE int warp_total(int value) {
  UNROLL for (int lanes = 1; lanes < WARP; lanes *= 2) value += shuffle_xor_int(value, lanes);
  return value;
}

/* Over each aligned run of `lanes` lanes, a power of two. The whole warp takes part. */
DEVICE float lanes_sum(float value, int lanes) {
  UNROLL for (int distance = lanes / 2; distance > 0; distance /= 2) value += shuffle_xor(value, distance);
  return value;
}

DEVICE float lanes_max(float value, int lanes) {
  UNROLL for (int distance = lanes / 2; distance > 0; distance /= 2) value = fmaxf(value, shuffle_xor(value, distance));
  return value;
}

/* Over each aligned run of `threads` threads, a power of two. Beyond a warp, the whole block takes part, and
 * `partials` is shared memory with a float for each warp, free again after the block's next barrier. */
DEVICE float threads_sum(float value, int threads, float *partials) {
  if (threads <= WARP) return lanes_sum(value, threads);
  int warps = threads / WARP, thread = thread_index();
  value = lanes_sum(value, WARP);
  if (thread % WARP == 0) partials[thread / WARP] = value;
  block_sync();
  return lanes_sum(partials[thread / threads * warps + thread % warps], warps);
}

#endif
