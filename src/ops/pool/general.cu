/* Pools the valid tokens of a sequence: a sequence to a block, and a channel to a thread. */
#include "ops/pool/params.cuh"
#include "ptx/element.cuh"
#include "ptx/reduce.cuh"

/* The values of kiln_pooling. */
enum { MEAN, MAX, FIRST, LAST };

enum { IN_FLIGHT = 16 }; /* tokens whose loads overlap */

DEVICE float pool_channel(const pool_params *p, i64 sequence, i64 channel) {
  float result = 0;
  i64 count = 0;
  for (i64 first = 0; first < p->length; first += IN_FLIGHT) {
    float values[IN_FLIGHT];
    u8 flags[IN_FLIGHT];
    UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
      i64 token = min_i64(first + i, p->length - 1);
      values[i] = load_float(p->x.data, DTYPE, sequence * p->x.sequence + token * p->x.token + channel * p->x.channel);
      flags[i] = MASKED ? ((const u8 *)p->mask.data)[sequence * p->mask.sequence + token * p->mask.token] : 1;
    }
    UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
      bool valid = flags[i] && first + i<p->length, greater = values[i]> result || values[i] != values[i];
      if (valid && POOLING == MEAN) result += values[i];
      if (valid && POOLING != MEAN && (!count || POOLING == LAST || (POOLING == MAX && greater))) result = values[i];
      count += valid;
    }
  }
  return POOLING == MEAN && count ? result / (float)count : result;
}

KERNEL(pool_general, pool_params) {
  await_previous_kernel();
  for (i64 sequence = block_index(); sequence < params.sequences; sequence += block_count()) {
    float value = 0, squares = 0, length = 1;
    if (NORMALIZE) {
      for (i64 i = thread_index(); i < params.width; i += THREADS) {
        value = pool_channel(&params, sequence, i);
        squares += value * value;
      }
      squares = threads_sum(squares, THREADS, (float *)shared_memory());
      length = sqrtf(squares < 1e-24F ? 1e-24F : squares);
      block_sync();
    }
    for (i64 i = thread_index(); i < params.width; i += THREADS) {
      if (!NORMALIZE || params.width > THREADS) value = pool_channel(&params, sequence, i);
      store_float(params.out.data, OUT_DTYPE, sequence * params.out.sequence + i * params.out.channel, value / length);
    }
  }
}
