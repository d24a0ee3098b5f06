/* One warp of each block moves a box of 16 rows of WIDTH bytes, at the coordinates in `values`. */
#include "ptx/cluster.cuh"
#include "ptx/tile.cuh"
#include "ptx/tma.cuh"

#define BYTES (16 * WIDTH)

typedef struct {
  u32 box[BYTES / 4];
  mbarrier loaded;
} shared_state;

/* Writes the box out as it lies in shared memory. In a cluster, each block loads some of the rows for all. */
KERNEL(load, probe_params) {
  shared_state *shared = (shared_state *)shared_memory();
  const int *at = params.values;
  if (thread_index() == 0) {
    tma_prefetch_map(&params.maps[0]);
    barrier_init(&shared->loaded, 1);
    barrier_init_fence();
  }
  cluster_sync();
  if (thread_index() == 0) {
    barrier_expect(&shared->loaded, BYTES);
    int row = 16 / CLUSTER * cluster_rank();
    if (CLUSTER > 1)
      tma_multicast_3d(shared->box + row * WIDTH / 4, &params.maps[0], &shared->loaded, at[0], at[1] + row, at[2],
                       (1 << CLUSTER) - 1);
    else if (RANK == 3)
      tma_load_3d(shared->box, &params.maps[0], &shared->loaded, at[0], at[1], at[2]);
    else
      tma_load_4d(shared->box, &params.maps[0], &shared->loaded, at[0], at[1], at[2], at[3]);
  }
  barrier_wait(&shared->loaded, 0);
  for (int i = thread_index(); i < BYTES / 4; i += THREADS)
    ((u32 *)params.out)[block_index() * BYTES / 4 + i] = shared->box[i];
  cluster_sync();
}

/* Takes the box, row-major in `in`, through the layout of sums and store_sums(). */
KERNEL(store, probe_params) {
  shared_state *shared = (shared_state *)shared_memory();
  const int *at = params.values, columns = WIDTH / SIZE_OF(DTYPE);
  float sums[WIDTH / SIZE_OF(DTYPE) / 2];
  UNROLL for (int i = 0; i < columns / 2; i++) {
    sums[i] = ((const float *)params.in)[(lane_row() + 8 * sum_half(i)) * columns + lane_column() + sum_column(i)];
  }
  store_sums(shared->box, WIDTH, DTYPE, sums);
  async_proxy_fence();
  warp_sync();
  if (thread_index() != 0) return;
  tma_store_3d(&params.maps[0], shared->box, at[0], at[1], at[2]);
  tma_store_commit();
  tma_store_wait(0);
}
