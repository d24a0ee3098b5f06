/* Attention for a few queries against one chunk of a cache, at the speed of memory.
 *
 * A block takes one key head. Its rows are up to 64 pairs of a query and one of the query heads that share that key
 * head, so the cache is read once for them all. A producer warp keeps STAGES tiles of keys and values in flight, with
 * a lane for each page, and one warpgroup consumes them. */
#include "ops/attention/hopper.cuh"
#include "ops/attention_decode/chunks.cuh"

enum { ROWS = 64, SCORES = TILE_KEYS / 2, MIXED = HEAD / 2, CONSUMER_BARRIER = 1 };

typedef struct {
  u8 q[BOXES * ROWS * WIDTH];
  u8 k[STAGES][BOXES * TILE_KEYS * WIDTH];
  u8 v[STAGES][BOXES * TILE_KEYS * WIDTH];
  stage_barriers ring[STAGES];
} storage;
STATIC_ASSERT(sizeof(storage) <= SHARED_BYTES, "shared memory");

typedef struct {
  int batch, head, row, chunk;
  chunking chunks;
  range keys; /* the chunk's */
} task;

DEVICE void produce(const decode_sm90_params *params, storage *shared, const task *t) {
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
      tma_load_4d(shared->k[at.stage] + offset, &params->k, full, box * WIDTH / 2, slot, t->head, page);
      tma_load_4d(shared->v[at.stage] + offset, &params->v, full, box * WIDTH / 2, slot, t->head, page);
    }
    ring_advance(&at, STAGES);
  }
}

DEVICE void publish(void) {
  async_proxy_fence();
  named_sync(CONSUMER_BARRIER, WARPGROUP);
}

DEVICE void load_queries(const attention_problem *p, storage *shared, const task *t) {
  ROLLED for (int piece = thread_index(); piece < ROWS * HEAD / 8; piece += WARPGROUP) {
    int row = piece / (HEAD / 8), channel = piece % (HEAD / 8) * 8, query = (t->row + row) / GROUP;
    float values[8] = {0};
    if (query < p->queries)
      load_channels(values, &p->q, DTYPE, offset_of(&p->q, t->batch, query, t->head * GROUP + (t->row + row) % GROUP),
                    channel, p->head_size);
    u8 *box = shared->q + channel * 2 / WIDTH * ROWS * WIDTH;
    store_floats(box + swizzle(row * WIDTH + channel * 2 % WIDTH, WIDTH), DTYPE, 0, values, 8);
  }
  publish();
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

DEVICE void store_row(const decode_sm90_params *params, const task *t, int row, int half, const softmax *state,
                      const float *mixed) {
  const attention_problem *p = &params->problem;
  int query = row / GROUP, head = t->head * GROUP + row % GROUP;
  if (query >= p->queries) return;
  if (t->chunks.count > 1) {
    i64 entry = (((i64)t->batch * p->queries + query) * p->heads + head) * params->chunks + t->chunk;
    UNROLL for (int i = 2 * half; i < MIXED; i += 4) {
      store_floats(params->partial_out, F32, entry * HEAD + lane_column() + sum_column(i), mixed + i, 2);
    }
    if (lane_column() == 0) params->partial_lse[entry] = softmax_log_sum(state, half);
    return;
  }
  i64 offset = offset_of(&p->out, t->batch, query, head);
  UNROLL for (int i = 0; i < MIXED; i++) {
    int channel = lane_column() + sum_column(i);
    if (sum_half(i) == half && channel < p->head_size)
      store_float(p->out.data, OUT_DTYPE, offset + channel * p->out.channel, mixed[i]);
  }
  if (p->lse.dtype && lane_column() == 0)
    store_float(p->lse.data, F32, offset_of(&p->lse, t->batch, query, head), softmax_log_sum(state, half));
}

DEVICE void consume(const decode_sm90_params *params, storage *shared, const task *t) {
  const attention_problem *p = &params->problem;
  load_queries(p, shared, t);
  int row = t->row + thread_index() / WARP * WARP_ROWS + lane_row();
  range any = t->chunks.seen, seen[2];
  UNROLL for (int half = 0; half < 2; half++) {
    seen[half] = keys_seen(p, any.end - p->queries + min_int((row + 8 * half) / GROUP, p->queries - 1), 1, any.end);
    seen[half].first = max_int(seen[half].first, any.first);
  }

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
    scale_scores(p, scores, SCORES);
    if (key < seen[1].first) hide_before(scores, SCORES, seen[0].first - key, seen[1].first - key);
    if (key + TILE_KEYS > seen[0].end) hide_from(scores, SCORES, seen[0].end - key, seen[1].end - key);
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

  float factors[2];
  softmax_finish(&state, factors);
  scale_rows(mixed, MIXED, factors);
  UNROLL for (int half = 0; half < 2; half++) store_row(params, t, row + 8 * half, half, &state, mixed);
}

KERNEL(attention_decode_sm90, decode_sm90_params) {
  const attention_problem *p = &params.problem;
  storage *shared = (storage *)shared_memory();
  if (thread_index() == 0) {
    tma_prefetch_map(&params.k);
    tma_prefetch_map(&params.v);
    ring_init(shared->ring, STAGES, WARPGROUP / WARP);
    barrier_init_fence();
  }
  block_sync();

  /* Neighbouring blocks read neighbouring heads. Every sequence's first chunk comes before the later ones, which may
   * turn out to be empty. */
  task t;
  u32 rest = (u32)block_index();
  t.head = (int)(rest % (u32)p->key_heads), rest /= (u32)p->key_heads;
  t.row = (int)(rest % (u32)params.row_tiles) * ROWS, rest /= (u32)params.row_tiles;
  t.batch = (int)(rest % (u32)p->batches), t.chunk = (int)(rest / (u32)p->batches);
  await_previous_kernel();
  t.chunks = chunk_keys(&params, t.batch);
  if (t.chunk >= t.chunks.count) return;

  /* A sequence with no keys still has a tile, all of it hidden. */
  t.keys.first = t.chunks.first + t.chunk * t.chunks.size;
  t.keys.end = clamp_int(t.chunks.seen.end, t.keys.first + 1, t.keys.first + t.chunks.size);
  if (warp_uniform(thread_index() / WARP) == WARPGROUP / WARP)
    produce(&params, shared, &t);
  else
    consume(&params, shared, &t);
}
