/* out = softmax(scale * q @ k') @ v, on Hopper's tensor cores, in one pass over the keys.
 *
 * Blocks are persistent. One producer thread loads tiles of queries, keys and values by TMA, and each of CONSUMERS
 * warpgroups takes 64 queries through the tiles of keys, last first. Weights stay in registers as the operand of the
 * second product. A consumer forms one tile's softmax while its product with the previous tile's values is running,
 * and consumers issue their products in turn, so that the tensor cores work through each other's softmax.
 *
 * HEAD is the head size rounded up; TMA supplies zeros for the rest. Causal work is balanced by pairing the longest
 * tile of queries with the shortest. The order of every sum is fixed, so results repeat exactly. */
#include "ops/attention/params.cuh"
#include "ops/attention/softmax.cuh"
#include "ptx/ring.cuh"
#include "ptx/staging.cuh"
#include "ptx/wgmma.cuh"

enum {
  TILE_QUERIES = 64 * CONSUMERS,
  BOXES = 2 * HEAD / WIDTH, /* side by side in a tile; each has rows of WIDTH bytes */
  SCORES = TILE_KEYS / 2,   /* for each thread */
  MIXED = HEAD / 2,
  MASK_WORDS = (TILE_KEYS + WARP - 1) / WARP,
  OUT_COLUMNS = OUT_WIDTH / SIZE_OF(OUT_DTYPE),
  TURN_BARRIER = 1
};

typedef struct {
  u8 q[QUERY_STAGES][BOXES * TILE_QUERIES * WIDTH];
  u8 k[STAGES][BOXES * TILE_KEYS * WIDTH];
  u8 v[STAGES][BOXES * TILE_KEYS * WIDTH];
  u8 out[CONSUMERS * WARPGROUP / WARP][WARP_ROWS * OUT_WIDTH];
  stage_barriers q_ring[QUERY_STAGES], k_ring[STAGES], v_ring[STAGES];
} storage;
STATIC_ASSERT(sizeof(storage) <= SHARED_BYTES, "shared memory");

typedef struct {
  ring_position q, k, v;
} positions;

/* One tile of queries. */
typedef struct {
  int batch, head, query;
  int last_key; /* where its last tile of keys starts */
} task;

/* The keys that a query can see, but for the mask. It may be negative. */
DEVICE int keys_seen(const attention_sm90_params *p, int query) {
  return CAUSAL ? p->keys - max_int(p->queries - 1 - query, 0) : p->keys;
}

/* An item is the nth tile from the end and, when tiles are paired, the nth from the start. */
DEVICE int tasks_in(const attention_sm90_params *p, int item) {
  return CAUSAL && p->query_tiles - 1 - item % p->items_per_head != item % p->items_per_head &&
                 p->items_per_head < p->query_tiles
             ? 2
             : 1;
}

DEVICE task locate(const attention_sm90_params *p, int item, int part) {
  u32 nth = (u32)item % (u32)p->items_per_head, head = (u32)item / (u32)p->items_per_head;
  int query = (part ? (int)nth : p->query_tiles - 1 - (int)nth) * TILE_QUERIES;
  int last_key = max_int(keys_seen(p, query + TILE_QUERIES - 1) - 1, 0) / TILE_KEYS * TILE_KEYS;
  task t = {(int)(head / (u32)p->heads), (int)(head % (u32)p->heads), query, last_key};
  return t;
}

DEVICE void load_tile(u8 *tile, int rows, const tensor_map *map, mbarrier *full, int batch, int head, int token) {
  UNROLL for (int box = 0; box < BOXES; box++) {
    tma_load_4d(tile + box * rows * WIDTH, map, full, box * WIDTH / 2, token, head, batch);
  }
}

DEVICE void load_task(const attention_sm90_params *p, storage *shared, positions *next, task t) {
  mbarrier *full = ring_acquire(shared->q_ring, next->q, sizeof shared->q[0]);
  load_tile(shared->q[next->q.stage], TILE_QUERIES, &p->q, full, t.batch, t.head, t.query);
  ring_advance(&next->q, QUERY_STAGES);

  /* Keys run one tile ahead of values, as the consumers need them. */
  int key_head = t.head / p->group;
  ROLLED for (int key = t.last_key; key >= -TILE_KEYS; key -= TILE_KEYS) {
    if (key >= 0) {
      full = ring_acquire(shared->k_ring, next->k, sizeof shared->k[0]);
      load_tile(shared->k[next->k.stage], TILE_KEYS, &p->k, full, t.batch, key_head, key);
      ring_advance(&next->k, STAGES);
    }
    if (key < t.last_key) {
      full = ring_acquire(shared->v_ring, next->v, sizeof shared->v[0]);
      load_tile(shared->v[next->v.stage], TILE_KEYS, &p->v, full, t.batch, key_head, key + TILE_KEYS);
      ring_advance(&next->v, STAGES);
    }
  }
}

/* Starts scores = q @ k'. */
DEVICE void start_scores(storage *shared, const positions *next, int consumer, float *scores) {
  u64 q = describe_tile(shared->q[next->q.stage] + consumer * 64 * WIDTH, WIDTH, 0);
  u64 k = describe_tile(shared->k[next->k.stage], WIDTH, 0);
  wgmma_fence();
  UNROLL for (int byte = 0; byte < 2 * HEAD; byte += 32) {
    int box = byte / WIDTH * WIDTH, inside = byte % WIDTH;
    wgmma_shared(TILE_KEYS, DTYPE, scores, descriptor_plus(q, box * TILE_QUERIES + inside), 0,
                 descriptor_plus(k, box * TILE_KEYS + inside), 0, byte > 0);
  }
  wgmma_commit();
}

/* Starts mixed += weights @ v. */
DEVICE void start_mixing(storage *shared, const positions *next, u32 *weights, float *mixed) {
  u64 v = describe_tile(shared->v[next->v.stage], WIDTH, TILE_KEYS * WIDTH);
  wgmma_pin(mixed, MIXED);
  wgmma_pin_words(weights, SCORES / 2);
  wgmma_fence();
  UNROLL for (int key = 0; key < TILE_KEYS; key += 16) {
    wgmma_registers(HEAD, DTYPE, mixed, weights + key / 4, descriptor_plus(v, key * WIDTH), 1, true);
  }
  wgmma_commit();
}

/* Follows the wait for a product: its sums may be read, and the stage that it read is free. */
DEVICE void retire(float *sums, int count, stage_barriers *ring, ring_position *at) {
  wgmma_pin(sums, count);
  ring_release(ring, at->stage, 1);
  ring_advance(at, STAGES);
}

/* A lane fetches one flag in every 32. It does so early, so that the product hides the wait. */
DEVICE void fetch_mask(const attention_sm90_params *p, int batch, int first_key, u32 flags[MASK_WORDS]) {
  UNROLL for (int word = 0; word < MASK_WORDS && MASKED; word++) {
    int key = min_int(first_key + word * WARP + thread_index() % WARP, p->keys - 1);
    flags[word] = ((const u8 *)p->mask.data)[batch * p->mask.batch + key * p->mask.token];
  }
}

/* Sets the scores of keys that cannot be seen to -inf. Most tiles have none, and a whole warp skips them. */
DEVICE void hide_keys(const attention_sm90_params *p, int warp_query, int first_key, const u32 flags[MASK_WORDS],
                      float *scores) {
  UNROLL for (int i = 0; i < SCORES && !POSITIVE_SCALE; i++) scores[i] *= p->scale;
  if (first_key + TILE_KEYS > keys_seen(p, warp_query)) {
    int seen[2];
    UNROLL for (int row = 0; row < 2; row++) seen[row] =
        keys_seen(p, warp_query + lane_row() + 8 * row) - first_key - lane_column();
    UNROLL for (int i = 0; i < SCORES; i++) scores[i] = sum_column(i) < seen[sum_half(i)] ? scores[i] : -infinity();
  }
  if (!MASKED) return;
  u32 hidden[MASK_WORDS], any = 0;
  UNROLL for (int word = 0; word < MASK_WORDS; word++) any |= hidden[word] = warp_ballot(!flags[word]);
  if (any) {
    UNROLL for (int i = 0; i < SCORES; i++) {
      if (hidden[sum_column(i) / WARP] >> lane_column() & 1U << sum_column(i) % WARP) scores[i] = -infinity();
    }
  }
}

DEVICE void await_turn(int consumer) {
  if (CONSUMERS > 1) named_sync(TURN_BARRIER + consumer, 2 * WARPGROUP);
}

DEVICE void pass_turn(int consumer) {
  if (CONSUMERS > 1) named_arrive(TURN_BARRIER + (consumer + 1) % CONSUMERS, 2 * WARPGROUP);
}

/* A softmax needs a positive gain, so any other scale is applied to the scores instead. */
DEVICE float gain_of(const attention_sm90_params *p) { return POSITIVE_SCALE ? p->scale * LOG2_E : LOG2_E; }

DEVICE void store_results(const attention_sm90_params *p, u8 *box, task t, int warp_query, const softmax *state,
                          const float *mixed) {
  UNROLL for (int column = 0; column < HEAD && OUT_MAPPED; column += OUT_COLUMNS) {
    stage_sums(box, 1, OUT_WIDTH, OUT_DTYPE, mixed + column / 2);
    if (thread_index() % WARP == 0) {
      tma_store_4d(&p->out, box, column, warp_query, t.head, t.batch);
      tma_store_commit();
    }
  }
  UNROLL for (int i = 0; i < MIXED && !OUT_MAPPED; i++) {
    const attention_tensor *out = &p->unmapped_out;
    int query = warp_query + lane_row() + 8 * sum_half(i), channel = lane_column() + sum_column(i);
    i64 offset = t.batch * out->batch + t.head * out->head + query * out->token + channel * out->channel;
    if (query < p->queries && channel < p->head_size) store_float(out->data, OUT_DTYPE, offset, mixed[i]);
  }
  UNROLL for (int row = 0; row < 2 && WITH_LSE; row++) {
    int query = warp_query + lane_row() + 8 * row;
    i64 offset = t.batch * p->lse.batch + t.head * p->lse.head + query * p->lse.token;
    if (lane_column() == 0 && query < p->queries)
      store_float(p->lse.data, F32, offset, softmax_log_sum(state, row, gain_of(p)));
  }
}

DEVICE void attend(const attention_sm90_params *p, storage *shared, positions *next, int warp, task t) {
  int consumer = warp / 4, warp_query = t.query + warp * WARP_ROWS;
  float scores[SCORES], mixed[MIXED] = {0};
  u32 weights[SCORES / 2], flags[MASK_WORDS];
  softmax state = softmax_start();

  fetch_mask(p, t.batch, t.last_key, flags);
  ring_wait(shared->q_ring, next->q);
  ring_wait(shared->k_ring, next->k);
  start_scores(shared, next, consumer, scores);
  wgmma_wait(0);
  retire(scores, SCORES, shared->k_ring, &next->k);
  hide_keys(p, warp_query, t.last_key, flags, scores);
  softmax_weigh(&state, scores, SCORES, gain_of(p));
  pack_sums(weights, scores, SCORES, DTYPE);
  ring_wait(shared->v_ring, next->v);

  ROLLED for (int key = t.last_key - TILE_KEYS; key >= 0; key -= TILE_KEYS) {
    fetch_mask(p, t.batch, key, flags);
    ring_wait(shared->k_ring, next->k);
    await_turn(consumer);
    start_scores(shared, next, consumer, scores);
    start_mixing(shared, next, weights, mixed);
    pass_turn(consumer);

    wgmma_wait(1);
    retire(scores, SCORES, shared->k_ring, &next->k);
    hide_keys(p, warp_query, key, flags, scores);
    softmax_weigh(&state, scores, SCORES, gain_of(p));
    wgmma_pin(scores, SCORES);

    /* Waiting here for the next values also stops ptxas from moving the wait below above the softmax. */
    ring_position following = next->v;
    ring_advance(&following, STAGES);
    ring_wait(shared->v_ring, following);

    wgmma_wait(0);
    retire(mixed, MIXED, shared->v_ring, &next->v);
    scale_rows(mixed, MIXED, state.fade);
    pack_sums(weights, scores, SCORES, DTYPE);
  }
  ring_release(shared->q_ring, next->q.stage, 1);
  ring_advance(&next->q, QUERY_STAGES);

  start_mixing(shared, next, weights, mixed);
  wgmma_wait(0);
  retire(mixed, MIXED, shared->v_ring, &next->v);
  softmax_finish(&state, mixed, MIXED);
  store_results(p, shared->out[warp], t, warp_query, &state, mixed);
}

DEVICE void produce(const attention_sm90_params *p, storage *shared) {
  positions next = {{0, 0}, {0, 0}, {0, 0}};
  for (int item = block_index(); item < p->items; item += block_count()) {
    ROLLED for (int part = 0; part < tasks_in(p, item); part++) load_task(p, shared, &next, locate(p, item, part));
  }
}

DEVICE void consume(const attention_sm90_params *p, storage *shared, int warp) {
  positions next = {{0, 0}, {0, 0}, {0, 0}};
  if (warp / 4 == CONSUMERS - 1) pass_turn(CONSUMERS - 1);
  for (int item = block_index(); item < p->items; item += block_count()) {
    ROLLED for (int part = 0; part < tasks_in(p, item); part++) attend(p, shared, &next, warp, locate(p, item, part));
  }
  if (warp / 4 == 0) await_turn(0); /* leaves no barrier half open */
  if (thread_index() % WARP == 0) tma_store_wait(0);
}

KERNEL(attention_sm90, attention_sm90_params) {
  storage *shared = (storage *)shared_memory();
  int warp = warp_uniform(thread_index() / WARP);
  bool producer = thread_index() == CONSUMERS * WARPGROUP;
  if (producer) {
    tma_prefetch_map(&params.q);
    tma_prefetch_map(&params.k);
    tma_prefetch_map(&params.v);
    if (OUT_MAPPED) tma_prefetch_map(&params.out);
    ring_init(shared->q_ring, QUERY_STAGES, CONSUMERS * 4);
    ring_init(shared->k_ring, STAGES, CONSUMERS * 4);
    ring_init(shared->v_ring, STAGES, CONSUMERS * 4);
    barrier_init_fence();
  }
  block_sync();
  await_previous_kernel();

  if (warp >= CONSUMERS * 4) {
    if (CONSUMERS > 1) registers_release(CONSUMERS == 2 ? 24 : 32);
    if (producer) produce(&params, shared);
  } else {
    if (CONSUMERS > 1) registers_claim(CONSUMERS == 2 ? 240 : 160);
    consume(&params, shared, warp);
  }
}
