/* A block or a pair multiplies a, 128 rows for each block, by n columns of b, over 128 bytes of K, into the last
 * columns of its tensor memory. Both come through TMA in boxes. Each warp loads its two sixteens of rows in turn, and
 * each thread writes its sums in the order that it holds them. The case is at `in`. */
#include "ptx/tensor_memory.cuh"
#include "ptx/tma.cuh"

enum { DEPTH = DEPTH_BYTES / OPERAND_BYTES };

typedef struct {
  u8 a[TENSOR_LANES * DEPTH_BYTES], b[MAX_N * DEPTH_BYTES];
  mbarrier loaded, multiplied;
  u32 tensor_memory;
} shared_state;

/* A block's part of an operand: `extent` along M or N. */
typedef struct {
  u8 *tile;
  int extent, width;
  bool transposed;
} operand;

DEVICE int box_rows(operand part) { return part.transposed ? DEPTH : part.extent; }

DEVICE void load_operand(operand part, const tensor_map *map, mbarrier *loaded) {
  int first = cluster_rank() * part.extent;
  for (int byte = 0; byte < part.extent * DEPTH_BYTES / box_rows(part); byte += part.width) {
    int x = byte / OPERAND_BYTES + (part.transposed ? first : 0), y = part.transposed ? 0 : first;
    if (CLUSTER == 1) tma_load_3d(part.tile + byte * box_rows(part), map, loaded, x, y, 0);
    if (CLUSTER == 2) tma_pair_load_3d(part.tile + byte * box_rows(part), map, loaded, x, y, 0);
  }
}

DEVICE u64 describe(operand part, int byte) {
  int box_bytes = box_rows(part) * part.width;
  int offset = part.transposed ? byte / OPERAND_BYTES * part.width : byte / part.width * box_bytes + byte % part.width;
  return descriptor_plus(describe_operand(part.tile, part.width, box_bytes), offset);
}

DEVICE void meet(void) {
  tcgen05_fence_before();
  cluster_sync();
  tcgen05_fence_after();
}

KERNEL(tensor_product, probe_params) {
  shared_state *shared = (shared_state *)shared_memory();
  const product_case *test = (const product_case *)params.in;
  int warp = thread_index() / WARP, n = test->n;
  operand a = {shared->a, TENSOR_LANES, test->width, test->transposed[0] != 0};
  operand b = {shared->b, n / CLUSTER, test->width, test->transposed[1] != 0};
  if (thread_index() == 0) {
    barrier_init(&shared->loaded, 1);
    barrier_init(&shared->multiplied, 1);
    barrier_init_fence();
  }
  cluster_sync();
  if (warp == 0) tcgen05_allocate(CLUSTER, &shared->tensor_memory, MAX_N);
  meet();
  u32 sums = tensor_address(shared->tensor_memory, 0, MAX_N - n);

  if (warp == 0 && warp_elect()) {
    load_operand(a, &params.maps[0], &shared->loaded);
    load_operand(b, &params.maps[1], &shared->loaded);
    if (cluster_rank() == 0) {
      barrier_expect(&shared->loaded, (CLUSTER * TENSOR_LANES + n) * DEPTH_BYTES);
      barrier_wait(&shared->loaded, 0);
      tcgen05_fence_after();
      u32 product = describe_product(CLUSTER, n, test->dtypes[0], a.transposed, test->dtypes[1], b.transposed);
      for (int byte = 0; byte < DEPTH_BYTES; byte += 32)
        tcgen05_multiply(CLUSTER, OPERAND_BYTES, sums, describe(a, byte), describe(b, byte), product, byte > 0);
      tcgen05_commit(CLUSTER, &shared->multiplied);
    }
  }
  warp_sync();
  barrier_wait(&shared->multiplied, 0);
  tcgen05_fence_after();

  float *out = (float *)params.out + (block_index() * THREADS + thread_index()) * n;
  for (int i = 0; i < n; i += 8) {
    float own[8];
    read_tensor_sums(own, tensor_address(sums, warp * WARP + 2 * i / n * 16, 2 * i % n), 16);
    UNROLL for (int j = 0; j < 8; j++) out[i + j] = own[j];
  }
  meet();
  if (warp == 0) tcgen05_free(CLUSTER, shared->tensor_memory, MAX_N);
}

/* Some descriptors, less the address of their tile. */
KERNEL(descriptors, probe_params) {
  u64 *out = (u64 *)params.out, start = (shared_address(shared_memory()) & 0x3FFFF) >> 4;
  if (thread_index() != 0) return;
  out[0] = describe_operand(shared_memory(), 128, 16) - start;
  out[1] = describe_operand(shared_memory(), 64, 16) - start;
  out[2] = describe_operand(shared_memory(), 32, 16) - start;
  out[3] = describe_operand(shared_memory(), 128, 8192) - start;
  out[4] = describe_product(1, 256, BF16, false, BF16, false);
  out[5] = describe_product(2, 192, F16, true, F16, false);
  out[6] = describe_product(1, 16, F32, false, F32, false);
  out[7] = describe_product(2, 256, E4M3, false, E5M2, true);
  out[8] = describe_product(1, 128, E5M2, true, E4M3, false);
}
