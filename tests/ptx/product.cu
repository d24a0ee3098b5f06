/* One warpgroup multiplies a, 64 x 64, by the N columns of b, 64 x 256, from FIRST on. Both come through TMA in boxes
 * of WIDTH bytes, unless a is taken in registers. Each thread writes its sums in the order that it holds them. */
#include "ptx/tile.cuh"
#include "ptx/tma.cuh"
#include "ptx/wgmma.cuh"

enum { M = 64, DEPTH = 64, COLUMNS = 256, PER_ROW = WIDTH / 2 };

typedef struct {
  u16 a[M * DEPTH], b[COLUMNS * DEPTH];
  mbarrier loaded;
} shared_state;

/* `extent` is the operand's size along M or N. */
DEVICE void load_operand(u16 *tile, const tensor_map *map, mbarrier *loaded, int extent, bool transposed) {
  int rows = transposed ? DEPTH : extent, columns = transposed ? extent : DEPTH;
  for (int x = 0; x < columns; x += PER_ROW) tma_load_3d(tile + x * rows, map, loaded, x, 0, 0);
}

DEVICE u64 describe(const u16 *tile, int extent, bool transposed, int first, int k) {
  int rows = transposed ? DEPTH : extent, x = transposed ? first : k, y = transposed ? k : first;
  return descriptor_plus(describe_tile(tile, WIDTH, rows * WIDTH), (x / PER_ROW * rows + y) * WIDTH + x % PER_ROW * 2);
}

DEVICE void load_register_operand(u32 *words, const float *a) {
  float values[DEPTH / 2];
  UNROLL for (int i = 0; i < DEPTH / 2; i++) {
    values[i] = a[(thread_index() / WARP * 16 + lane_row() + 8 * sum_half(i)) * DEPTH + lane_column() + sum_column(i)];
  }
  pack_sums(words, values, DEPTH / 2, DTYPE);
}

KERNEL(product, probe_params) {
  shared_state *shared = (shared_state *)shared_memory();
  if (thread_index() == 0) {
    barrier_init(&shared->loaded, 1);
    barrier_init_fence();
  }
  block_sync();
  if (thread_index() == 0) {
    barrier_expect(&shared->loaded, sizeof shared->a + sizeof shared->b);
    load_operand(shared->a, &params.maps[0], &shared->loaded, M, A_TRANSPOSED);
    load_operand(shared->b, &params.maps[1], &shared->loaded, COLUMNS, B_TRANSPOSED);
  }
  u32 words[DEPTH / 4];
  float sums[N / 2];
  load_register_operand(words, (const float *)params.in);
  UNROLL for (int i = 0; i < N / 2; i++) sums[i] = not_a_number(); /* the first product must discard them */
  barrier_wait(&shared->loaded, 0);
  warp_sync();

  wgmma_pin(sums, N / 2);
  wgmma_pin_words(words, DEPTH / 4);
  wgmma_fence();
  UNROLL for (int k = 0; k < DEPTH; k += 16) {
    u64 b = describe(shared->b, COLUMNS, B_TRANSPOSED, FIRST, k);
    if (A_IN_REGISTERS)
      wgmma_registers(N, DTYPE, sums, words + k / 4, b, B_TRANSPOSED, k > 0);
    else
      wgmma_shared(N, DTYPE, sums, describe(shared->a, M, A_TRANSPOSED, 0, k), A_TRANSPOSED, b, B_TRANSPOSED, k > 0);
  }
  wgmma_commit();
  wgmma_wait(0);
  wgmma_pin(sums, N / 2);
  UNROLL for (int i = 0; i < N / 2; i++)((float *)params.out)[thread_index() * (N / 2) + i] = sums[i];
}
