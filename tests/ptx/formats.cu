/* Float8 and TF32. */
#include "ptx/tile.cuh"
#include "ptx/tma.cuh"
#include "ptx/wgmma.cuh"

/* Each thread rounds four floats, and reads them back. It writes their word, and then four floats. */
KERNEL(narrow, probe_params) {
  int index = block_index() * THREADS + thread_index();
  u32 *out = (u32 *)params.out + 5 * index;
  float values[4];
  load_floats(values, params.in, F32, 4 * index, 4);
  store_floats(out, A_DTYPE, 0, values, 4);
  load_floats(values, out, A_DTYPE, 0, 4);
  UNROLL for (int i = 0; i < 4; i++) out[1 + i] = bits_from_float(values[i]);
}

#if __CUDA_ARCH__ == 900
enum { M = 64, WIDTH = 128 };

typedef struct {
  u8 a[M * WIDTH], b[N * WIDTH];
  mbarrier loaded;
} shared_state;

/* One warpgroup multiplies 64 rows of a by N rows of b, each of 128 bytes. A thread writes its sums as it holds them.
 */
KERNEL(product, probe_params) {
  shared_state *shared = (shared_state *)shared_memory();
  if (thread_index() == 0) {
    barrier_init(&shared->loaded, 1);
    barrier_init_fence();
  }
  block_sync();
  if (thread_index() == 0) {
    barrier_expect(&shared->loaded, sizeof shared->a + sizeof shared->b);
    tma_load_3d(shared->a, &params.maps[0], &shared->loaded, 0, 0, 0);
    tma_load_3d(shared->b, &params.maps[1], &shared->loaded, 0, 0, 0);
  }
  float sums[N / 2];
  UNROLL for (int i = 0; i < N / 2; i++) sums[i] = not_a_number(); /* the first product must discard them */
  barrier_wait(&shared->loaded, 0);
  warp_sync();

  wgmma_pin(sums, N / 2);
  wgmma_fence();
  UNROLL for (int byte = 0; byte < WIDTH; byte += 32) {
    u64 a = descriptor_plus(describe_tile(shared->a, WIDTH, 0), byte);
    u64 b = descriptor_plus(describe_tile(shared->b, WIDTH, 0), byte);
    if (A_DTYPE == F32)
      wgmma_tf32(N, sums, a, b, byte > 0);
    else
      wgmma_fp8(N, A_DTYPE, B_DTYPE, sums, a, b, byte > 0);
  }
  wgmma_commit();
  wgmma_wait(0);
  wgmma_pin(sums, N / 2);
  UNROLL for (int i = 0; i < N / 2; i++)((float *)params.out)[thread_index() * (N / 2) + i] = sums[i];
}
#endif
