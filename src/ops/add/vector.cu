/* out = a + b for dense, aligned tensors. A thread loads its VECTORS of 16 bytes from each input before it stores any,
 * and the last block, if it is not full, goes element by element. */
#include "ops/add/element.cuh"

enum { VECTOR = 16 / SIZE_OF(DTYPE), TILE = THREADS * VECTORS * VECTOR };

KERNEL(add_vector, add_vector_params) {
  await_previous_kernel();
  i64 first = (i64)block_index() * TILE;
  if (first + TILE > params.count) {
    for (i64 i = first + thread_index(); i < params.count; i += THREADS) add_element(&params, i, i, i);
    return;
  }

  i64 mine = first / VECTOR + thread_index();
  words4 a[VECTORS], b[VECTORS];
  UNROLL for (int v = 0; v < VECTORS; v++) {
    a[v] = ((const words4 *)params.a)[mine + v * THREADS];
    b[v] = ((const words4 *)params.b)[mine + v * THREADS];
  }
  UNROLL for (int v = 0; v < VECTORS; v++) {
    UNROLL for (int i = 0; i < 4; i++) a[v].word[i] = add_words(a[v].word[i], b[v].word[i]);
    ((words4 *)params.out)[mine + v * THREADS] = a[v];
  }
}
