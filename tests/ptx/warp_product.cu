/* Kernels of one warp, for the instructions of sm_80. */
#include "ptx/copy.cuh"
#include "ptx/mma.cuh"
#include "ptx/tile.cuh"

enum { M = 32, N = 24, OPERAND_WORDS = M / 4 + N / 4, SUMS = M * N / WARP };

/* The input has each lane's words of a and then of b. The product is added twice, to sums that start at 1. */
KERNEL(multiply, probe_params) {
  u32 words[OPERAND_WORDS];
  float sums[SUMS];
  UNROLL for (int i = 0; i < OPERAND_WORDS; i++) {
    words[i] = ((const u32 *)params.in)[thread_index() * OPERAND_WORDS + i];
    if (params.values[0]) words[i] = round_to_tf32(words[i]);
  }
  UNROLL for (int i = 0; i < SUMS; i++) sums[i] = 1;
  UNROLL for (int i = 0; i < 2; i++) mma(M, N, A_DTYPE, B_DTYPE, sums, words, words + M / 4);
  UNROLL for (int i = 0; i < SUMS; i++)((float *)params.out)[thread_index() * SUMS + i] = sums[i];
}

/* Lane l copies the first l % 17 bytes of row l, and then names row 31 - l of the four matrices. */
KERNEL(transpose, probe_params) {
  int lane = thread_index();
  u32 *rows = (u32 *)shared_memory(), words[4];
  copy_async_padded(rows + 4 * lane, (const u32 *)params.in + 4 * lane, lane % 17);
  copy_commit();
  copy_wait(0);
  warp_sync();
  load_matrices_transposed(words, rows + 4 * (31 - lane));
  store_words((u32 *)params.out + 4 * lane, words, 4);
}

/* Each lane's 8 sums go to a box of 16 x 16, which is written out without its swizzle. */
KERNEL(store, probe_params) {
  enum { WIDTH = 16 * SIZE_OF(A_DTYPE) };
  float sums[8];
  load_floats(sums, params.in, F32, 8 * thread_index(), 8);
  store_sums(shared_memory(), WIDTH, A_DTYPE, sums);
  warp_sync();
  for (int i = thread_index(); i < 16 * 16; i += WARP)
    ((float *)params.out)[i] = load_float((char *)shared_memory() + swizzle(i * SIZE_OF(A_DTYPE), WIDTH), A_DTYPE, 0);
}
