/* Attention for a few queries against one chunk of a cache, on Hopper, at the speed of memory.
 *
 * A producer warp keeps STAGES tiles of keys and values in flight, with a lane for each page, and one warpgroup
 * consumes them. */
#include "ops/attention/hopper.cuh"
#include "ops/attention_decode/rows.cuh"

enum { SCORES = TILE_KEYS / 2, CONSUMER_BARRIER = 1 };

typedef struct {
  u8 q[BOXES * ROWS * WIDTH];
  u8 k[STAGES][BOXES * TILE_KEYS * WIDTH];
  u8 v[STAGES][BOXES * TILE_KEYS * WIDTH];
  stage_barriers ring[STAGES];
} storage;
STATIC_ASSERT(sizeof(storage) <= SHARED_BYTES, "shared memory");

DEVICE void produce(const decode_params *params, storage *shared, const task *t) {
  const attention_problem *p = &params->problem;
  int lane = thread_index() % WARP;
  ring_position at = {0, 0};
  ROLLED for (int first = t->keys.first; first < t->keys.end; first += TILE_KEYS) {
    mbarrier *full = &shared->ring[at.stage].full;
    if (lane == 0) ring_acquire(shared->ring, at, 2 * sizeof shared->k[0]);
    warp_sync();
    ROLLED for (int copy = lane; copy * params->box_keys < BOXES * TILE_KEYS; copy += WARP) {
      int row = copy / BOXES * params->box_keys, box = copy % BOXES, slot = first + row, page = t->batch;
      if (p->pages.dtype) {
        page = slot < t->chunks.seen.end ? page_of(p, t->batch, slot) : -1;
        slot = (int)((u32)slot % (u32)p->page_size);
      }
      int offset = (box * TILE_KEYS + row) * WIDTH;
      tma_stream_4d(shared->k[at.stage] + offset, &params->k, full, box * WIDTH / 2, slot, t->head, page);
      tma_stream_4d(shared->v[at.stage] + offset, &params->v, full, box * WIDTH / 2, slot, t->head, page);
    }
    ring_advance(&at, STAGES);
  }
}

DEVICE void publish(void) {
  async_proxy_fence();
  named_sync(CONSUMER_BARRIER, WARPGROUP);
}

/* Unused slots may hold anything, and a weight of 0 would not cancel a NaN. */
DEVICE void clear_unseen_values(u8 *values, int first_key, range seen) {
  const u32 zeros[4] = {0};
  ROLLED for (int piece = thread_index(); piece < BOXES * TILE_KEYS * WIDTH / 16; piece += WARPGROUP) {
    int key = first_key + piece / (WIDTH / 16) % TILE_KEYS;
    if (key < seen.first || key >= seen.end) store_words(values + 16 * piece, zeros, 4);
  }
  publish();
}

DEVICE void consume(const decode_params *params, storage *shared, const task *t) {
  const attention_problem *p = &params->problem;
  load_queries(p, shared->q, t);
  publish();
  int row = t->row + thread_index() / WARP * WARP_ROWS + lane_row();
  range any = t->chunks.seen, seen[2];
  find_seen(p, any, row, seen);

  float mixed[MIXED] = {0};
  softmax state = softmax_start();
  ring_position at = {0, 0};
  int key = t->keys.first;
  ROLLED do {
    float scores[SCORES];
    u32 weights[SCORES / 2];
    ring_wait(shared->ring, at);
    if (key < any.first || key + TILE_KEYS > any.end) clear_unseen_values(shared->v[at.stage], key, any);
    start_scores(TILE_KEYS, scores, shared->q, ROWS, shared->k[at.stage]);
    wgmma_wait(0);
    wgmma_pin(scores, SCORES);
    prepare_scores(p, seen, key, TILE_KEYS, scores);
    softmax_weigh(p, &state, scores, SCORES);
    scale_rows(mixed, MIXED, state.fade);
    pack_sums(weights, scores, SCORES, DTYPE);
    start_mixing(HEAD, mixed, weights, shared->v[at.stage], TILE_KEYS);
    wgmma_wait(0);
    wgmma_pin(mixed, MIXED);
    ring_release(shared->ring, at.stage, 1);
    ring_advance(&at, STAGES);
  }
  while ((key += TILE_KEYS) < t->keys.end)
    ;

  admit_next_kernel();
  store_results(params, t, row, &state, mixed);
}

KERNEL(attention_decode_sm90, decode_params) {
  storage *shared = (storage *)shared_memory();
  if (thread_index() == 0) {
    tma_prefetch_map(&params.k);
    tma_prefetch_map(&params.v);
    ring_init(shared->ring, STAGES, WARPGROUP / WARP);
    barrier_init_fence();
  }
  block_sync();

  task t = own_task(&params);
  await_previous_only();
  if (!find_keys(&params, &t)) return;
  if (warp_uniform(thread_index() / WARP) == WARPGROUP / WARP)
    produce(&params, shared, &t);
  else
    consume(&params, shared, &t);
}
