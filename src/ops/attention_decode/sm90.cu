/* Attention for a few queries against one chunk of a cache, on Hopper, at the speed of memory.
 *
 * A producer warp keeps STAGES tiles of keys and of values in flight, and one warpgroup consumes them. A lane copies
 * COPY_KEYS, which never straddle pages. Keys have their own ring, so that a stage is refilled during the softmax. */
#include "ops/attention/hopper.cuh"
#include "ops/attention_decode/rows.cuh"

enum {
  SCORES = TILE_KEYS / 2,
  TILE_BYTES = BOXES * TILE_KEYS * WIDTH,
  TURNS = (TILE_KEYS / COPY_KEYS + WARP - 1) / WARP, /* in which the producer's lanes cover a tile */
  CONSUMER_BARRIER = 1
};

typedef struct {
  u8 q[BOXES * ROWS * WIDTH];
  u8 k[STAGES][TILE_BYTES];
  u8 v[STAGES][TILE_BYTES];
  stage_barriers key_ring[STAGES], value_ring[STAGES];
} storage;
STATIC_ASSERT(sizeof(storage) <= SHARED_BYTES, "shared memory");

DEVICE int own_row(int turn) { return (turn * WARP + thread_index() % WARP) * COPY_KEYS; }

/* Loads the tile of keys or values that starts at `key`, once its stage is free. */
DEVICE void load_cached(const task *t, const tensor_map *cache, u8 *tile, stage_barriers *ring, ring_position at,
                        int key, const int pages[TURNS]) {
  if (thread_index() % WARP == 0) ring_acquire(ring, at, TILE_BYTES);
  warp_sync();
  UNROLL for (int turn = 0; turn < TURNS; turn++) {
    int row = own_row(turn);
    if (row >= TILE_KEYS) break;
    UNROLL for (int box = 0; box < BOXES; box++) {
      tma_stream_4d(tile + (box * TILE_KEYS + row) * WIDTH, cache, &ring[at.stage].full, box * WIDTH / 2,
                    slot_of(key + row), t->head, pages[turn]);
    }
  }
}

/* Pages are looked up before the wait for a stage. Spare lanes look further ahead, which brings the table into L1. */
DEVICE void produce(const decode_params *params, storage *shared, const task *t) {
  ring_position at = {0, 0};
  ROLLED for (int key = t->keys.first; key < t->keys.end; key += TILE_KEYS) {
    int pages[TURNS];
    UNROLL for (int turn = 0; turn < TURNS; turn++) pages[turn] = page_of(&params->problem, t, key + own_row(turn));
    load_cached(t, &params->k, shared->k[at.stage], shared->key_ring, at, key, pages);
    load_cached(t, &params->v, shared->v[at.stage], shared->value_ring, at, key, pages);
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
  ROLLED for (int piece = thread_index(); piece < TILE_BYTES / 16; piece += WARPGROUP) {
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
    ring_wait(shared->key_ring, at);
    start_scores(TILE_KEYS, scores, shared->q, ROWS, shared->k[at.stage]);
    wgmma_wait(0);
    wgmma_pin(scores, SCORES);
    ring_release(shared->key_ring, at.stage, 1);
    prepare_scores(p, seen, key, TILE_KEYS, scores);
    softmax_weigh(p, &state, scores, SCORES);
    scale_rows(mixed, MIXED, state.fade);
    pack_sums(weights, scores, SCORES, DTYPE);
    ring_wait(shared->value_ring, at);
    if (key < any.first || key + TILE_KEYS > any.end) clear_unseen_values(shared->v[at.stage], key, any);
    start_mixing(HEAD, mixed, weights, shared->v[at.stage], TILE_KEYS);
    wgmma_wait(0);
    wgmma_pin(mixed, MIXED);
    ring_release(shared->value_ring, at.stage, 1);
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
    ring_init(shared->key_ring, STAGES, WARPGROUP / WARP);
    ring_init(shared->value_ring, STAGES, WARPGROUP / WARP);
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
