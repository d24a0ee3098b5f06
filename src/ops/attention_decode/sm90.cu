/* Attention for a few queries against one chunk of a cache, on Hopper, at the speed of memory.
 *
 * Producer warps keep STAGES tiles of keys and of values in flight, and one warpgroup consumes them. Each page has a
 * lane. Keys have their own ring, so that a stage is refilled during the softmax. */
#include "ops/attention/hopper.cuh"
#include "ops/attention_decode/rows.cuh"

enum {
  SCORES = TILE_KEYS / 2,
  TILE_BYTES = BOXES * TILE_KEYS * WIDTH,
  TURNS = PAGED ? TILE_KEYS / WARP : 1,     /* in which the producer's lanes cover a tile of the smallest pages */
  PRODUCERS = (THREADS - WARPGROUP) / WARP, /* one, or one for keys and one for values */
  CONSUMER_BARRIER = 1
};

typedef struct {
  u8 q[BOXES * ROWS * WIDTH];
  u8 k[STAGES][TILE_BYTES];
  u8 v[STAGES][TILE_BYTES];
  stage_barriers key_ring[STAGES], value_ring[STAGES];
} storage;
STATIC_ASSERT(sizeof(storage) <= SHARED_BYTES, "shared memory");

/* A lane's share of a tile: `box_keys` from a row on. */
typedef struct {
  int row, page, slot;
} share;

/* Loads a tile of keys or values, once its stage is free. */
DEVICE void load_cached(const tensor_map *cache, int head, const share shares[TURNS], u8 *tile, stage_barriers *ring,
                        ring_position at) {
  if (thread_index() % WARP == 0) ring_acquire(ring, at, TILE_BYTES);
  warp_sync();
  UNROLL for (int turn = 0; turn < TURNS; turn++) {
    share own = shares[turn];
    if (own.row >= TILE_KEYS) break;
    UNROLL for (int box = 0; box < BOXES; box++) {
      tma_stream_4d(tile + (box * TILE_KEYS + own.row) * WIDTH, cache, &ring[at.stage].full, box * WIDTH / 2, own.slot,
                    head, own.page);
    }
  }
}

/* Pages are looked up before the wait for a stage. Spare lanes look further ahead, which brings the table into L1. */
DEVICE void produce(const decode_params *params, storage *shared, const task *t, int producer) {
  const attention_problem *p = &params->problem;
  ring_position at = {0, 0};
  ROLLED for (int key = t->keys.first; key < t->keys.end; key += TILE_KEYS) {
    share shares[TURNS];
    UNROLL for (int turn = 0; turn < TURNS; turn++) {
      int row = (turn * WARP + thread_index() % WARP) * (PAGED ? params->box_keys : TILE_KEYS);
      share own = {row, cached_page(p, t, key + row), cached_slot(p, key + row)};
      shares[turn] = own;
    }
    if (producer == 0) load_cached(&params->k, t->head, shares, shared->k[at.stage], shared->key_ring, at);
    if (producer == PRODUCERS - 1)
      load_cached(&params->v, t->head, shares, shared->v[at.stage], shared->value_ring, at);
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
  int producer = warp_uniform(thread_index() / WARP) - WARPGROUP / WARP;
  if (producer >= 0)
    produce(&params, shared, &t, PRODUCERS > 1 ? producer : 0);
  else
    consume(&params, shared, &t);
}
