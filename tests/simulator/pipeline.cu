/* A small pipelined product, out = a @ b', in which a -D option plants one fault. A block's first warpgroup loads and
 * its second multiplies. Each block has two 64 x 64 tiles, of STEPS steps each, so the ring wraps. */
#include "ptx/ring.cuh"
#include "ptx/tile.cuh"
#include "ptx/tma.cuh"
#include "ptx/wgmma.cuh"

#define TILE 64
enum { WIDTH = 2 * TILE, STAGES = 2, STEPS = 3, TILES = 2 };

typedef struct {
  u16 a[STAGES][TILE * TILE], b[STAGES][TILE * TILE], out[TILE * TILE];
  stage_barriers ring[STAGES];
} shared_state;

DEVICE void produce(shared_state *shared, const probe_params *params) {
  ring_position at = {0, 0};
  for (int step = 0; step < TILES * STEPS; step++, ring_advance(&at, STAGES)) {
    mbarrier *full = ring_acquire(shared->ring, at, 2 * sizeof shared->out);
    int row = (block_index() * TILES + step / STEPS) * TILE;
    tma_load_3d(shared->a[at.stage], &params->maps[0], full, step % STEPS * TILE, row, 0);
    tma_load_3d(shared->b[at.stage], &params->maps[1], full, step % STEPS * TILE, 0, 0);
  }
}

DEVICE void multiply(shared_state *shared, ring_position at, float *sums, bool keep) {
#if defined WRONG_PARITY
  barrier_wait(&shared->ring[at.stage].full, 0);
#elif !defined DROPPED_WAIT
  ring_wait(shared->ring, at);
#endif
#ifdef WRONG_SWIZZLE
  u64 a = describe_tile(shared->a[at.stage], WIDTH / 2, 0);
#else
  u64 a = describe_tile(shared->a[at.stage], WIDTH, 0);
#endif
  u64 b = describe_tile(shared->b[at.stage], WIDTH, 0);
  wgmma_fence();
  for (int k = 0; k < WIDTH; k += 32)
    wgmma_shared(TILE, BF16, sums, descriptor_plus(a, k), 0, descriptor_plus(b, k), 0, keep || k > 0);
  wgmma_commit();
#ifdef EARLY_READ
  if (sums[3] != sums[3]) return;
#endif
#ifdef EARLY_RELEASE
  ring_release(shared->ring, at.stage, 1);
  wgmma_wait(0);
#else
  wgmma_wait(0);
  ring_release(shared->ring, at.stage, 1);
#endif
}

/* Each warp stores its own 16 rows. */
DEVICE void finish_tile(shared_state *shared, const probe_params *params, const float *sums, int tile) {
  int warp = thread_index() % WARPGROUP / WARP;
  u16 *rows = shared->out + warp * 16 * TILE;
#ifndef DROPPED_STORE_WAIT
  tma_store_wait(0);
#endif
  warp_sync();
  store_sums(rows, WIDTH, BF16, sums);
#ifndef DROPPED_FENCE
  async_proxy_fence();
#endif
  warp_sync();
  if (thread_index() % WARP != 0) return;
  tma_store_3d(&params->maps[2], rows, 0, (block_index() * TILES + tile) * TILE + warp * 16, 0);
  tma_store_commit();
}

KERNEL(pipeline, probe_params) {
  shared_state *shared = (shared_state *)shared_memory();
  if (thread_index() == 0) ring_init(shared->ring, STAGES, WARPGROUP / WARP);
  barrier_init_fence();
  block_sync();
  if (thread_index() == 0) produce(shared, &params);
  if (thread_index() < WARPGROUP) return;
  ring_position at = {0, 0};
  for (int tile = 0; tile < TILES; tile++) {
    float sums[TILE / 2];
    for (int step = 0; step < STEPS; step++, ring_advance(&at, STAGES)) multiply(shared, at, sums, step > 0);
    finish_tile(shared, &params, sums, tile);
  }
#ifndef EARLY_EXIT
  tma_store_wait(0);
#endif
}
