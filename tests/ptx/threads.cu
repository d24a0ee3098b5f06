/* Kernels that any GPU can run. */
#include "ptx/atomic.cuh"
#include "ptx/element.cuh"
#include "ptx/reduce.cuh"

/* Each thread writes 8 floats. */
KERNEL(exchange, probe_params) {
  int thread = thread_index();
  float value = ((const float *)params.in)[thread], *out = (float *)params.out + 8 * thread;
  out[0] = shuffle_xor(value, 1);
  out[1] = shuffle_xor(value, 20);
  out[2] = (float)warp_uniform((int)value);
  u32 votes = warp_ballot(value > 0);
  out[3] = (float)(votes & 0xFFFF);
  out[4] = (float)(votes >> 16);
  out[5] = lanes_sum(value, 8);
  out[6] = lanes_max(value, 4);
  out[7] = threads_sum(value, 64, (float *)shared_memory());
}

/* The first two warps hand their values to the last two. */
KERNEL(hand_over, probe_params) {
  int thread = thread_index();
  float *values = (float *)shared_memory();
  if (thread < 64) {
    values[thread] = ((const float *)params.in)[thread];
    named_arrive(3, 128);
  } else {
    named_sync(3, 128);
    ((float *)params.out)[thread - 64] = values[127 - thread];
  }
}

/* Each thread packs two floats in both formats, and unpacks them again. It writes 6 words. */
KERNEL(convert, probe_params) {
  int index = block_index() * THREADS + thread_index();
  const float *pair = (const float *)params.in + 2 * index;
  UNROLL for (int i = 0; i < 2; i++) {
    int dtype = i ? BF16 : F16;
    u32 *out = (u32 *)params.out + 6 * index + 3 * i, word = pack(dtype, pair[0], pair[1]);
    out[0] = word;
    out[1] = bits_from_float(unpack(dtype, word, 0));
    out[2] = bits_from_float(unpack(dtype, word, 1));
  }
}

KERNEL(approximate, probe_params) {
  float value = ((const float *)params.in)[thread_index()], *out = (float *)params.out + 2 * thread_index();
  out[0] = fast_exp2(value);
  out[1] = fast_reciprocal(value);
}

/* Every block adds to a sum, waits for all the others, and reads it. `out` is a ticket counter, the count of finished
 * blocks, the sum, and then a word for each ticket. */
KERNEL(gather, probe_params) {
  u32 *out = (u32 *)params.out;
  if (thread_index() != 0) return;
  u32 ticket = atomic_add_u32(&out[0], 1);
  atomic_add_float((float *)&out[2], (float)(block_index() + 1));
  add_release(&out[1], 1);
  while (load_acquire(&out[1]) < (u32)block_count()) continue;
  out[3 + ticket] = out[2];
}
