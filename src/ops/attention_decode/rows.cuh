/* What the decoding kernels on tensor cores share. Plain C.
 *
 * A block takes one chunk of one key head. Its rows are up to ROWS pairs of a query and one of the query heads that
 * share that key head, so the cache is read once for them all. */
#ifndef KILN_OPS_ATTENTION_DECODE_ROWS_CUH
#define KILN_OPS_ATTENTION_DECODE_ROWS_CUH

#include "ops/attention/tiled.cuh"
#include "ops/attention_decode/chunks.cuh"

enum { MIXED = HEAD / 2 };

typedef struct {
  int batch, head, row, chunk;
  chunking chunks;
  range keys; /* the chunk's */
} task;

/* Neighbouring blocks read neighbouring heads. Every sequence's first chunk comes before the later ones, which may turn
 * out to be empty. */
DEVICE task own_task(const decode_params *params) {
  const attention_problem *p = &params->problem;
  task t = {0, 0, 0, 0, {{0, 0}, 0, 0, 0}, {0, 0}};
  u32 rest = (u32)block_index();
  t.head = (int)(rest % (u32)p->key_heads), rest /= (u32)p->key_heads;
  t.row = (int)(rest % (u32)params->row_tiles) * ROWS, rest /= (u32)params->row_tiles;
  t.batch = (int)(rest % (u32)p->batches), t.chunk = (int)(rest / (u32)p->batches);
  return t;
}

/* It gives false for an empty chunk. A sequence with no keys still has a tile, all of it hidden. */
DEVICE bool find_keys(const decode_params *params, task *t) {
  t->chunks = chunk_keys(params, t->batch);
  if (t->chunk >= t->chunks.count) return false;
  t->keys.first = t->chunks.first + t->chunk * t->chunks.size;
  t->keys.end = clamp_int(t->chunks.seen.end, t->keys.first + 1, t->keys.first + t->chunks.size);
  return true;
}

/* A contiguous cache has one page for each sequence. A key past the end gets none, and reads as zeros. */
DEVICE int cached_page(const attention_problem *p, const task *t, int key) {
  if (key >= t->chunks.seen.end) return -1;
  return PAGED ? page_of(p, t->batch, key) : t->batch;
}

DEVICE int cached_slot(const attention_problem *p, int key) { return PAGED ? slot_of(p, key) : key; }

/* Four warps take part. */
DEVICE void load_queries(const attention_problem *p, u8 *tile, const task *t) {
  ROLLED for (int piece = thread_index(); piece < ROWS * HEAD / 8; piece += WARPGROUP) {
    int row = piece / (HEAD / 8), channel = piece % (HEAD / 8) * 8, query = (t->row + row) / GROUP;
    float values[8] = {0};
    if (query < p->queries)
      load_channels(values, &p->q, DTYPE, offset_of(&p->q, t->batch, query, t->head * GROUP + (t->row + row) % GROUP),
                    channel, p->head_size);
    u8 *box = tile + channel * 2 / WIDTH * ROWS * WIDTH;
    store_floats(box + swizzle(row * WIDTH + channel * 2 % WIDTH, WIDTH), DTYPE, 0, values, 8);
  }
}

/* The keys that each of a lane's two rows sees, among those that `any` query does. */
DEVICE void find_seen(const attention_problem *p, range any, int row, range seen[2]) {
  UNROLL for (int half = 0; half < 2; half++) {
    seen[half] = keys_seen(p, any.end - p->queries + min_int((row + 8 * half) / GROUP, p->queries - 1), 1, any.end);
    seen[half].first = max_int(seen[half].first, any.first);
  }
}

/* Turns the products with `keys` keys, from `key` on, into what the softmax is given. */
DEVICE void prepare_scores(const attention_problem *p, const range seen[2], int key, int keys, float *scores) {
  scale_scores(p, scores, keys / 2);
  if (key < seen[1].first) hide_before(scores, keys / 2, seen[0].first - key, seen[1].first - key);
  if (key + keys > seen[0].end) hide_from(scores, keys / 2, seen[0].end - key, seen[1].end - key);
}

DEVICE void store_row(const decode_params *params, const task *t, int row, int half, const softmax *state,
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

DEVICE void store_results(const decode_params *params, const task *t, int row, softmax *state, float *mixed) {
  float factors[2];
  softmax_finish(state, factors);
  scale_rows(mixed, MIXED, factors);
  UNROLL for (int half = 0; half < 2; half++) store_row(params, t, row + 8 * half, half, state, mixed);
}

#endif
