/* Attention in IEEE fp32, for any strides and sizes, with no memory that grows with the lengths.
 * A block takes 16 queries of one head through tiles of 32 keys, and a warp takes 4 of them. A lane stands for a key
 * while scores are formed, and for some channels while values are mixed. Keys and values take turns in one buffer. */
#include "ops/attention/general.cuh"
#include "ptx/reduce.cuh"

enum {
  QUERIES = ATTENTION_GENERAL_QUERIES,
  KEYS = ATTENTION_GENERAL_KEYS,
  ROWS = QUERIES / (THREADS / WARP) /* for each warp */
};

typedef struct {
  float q[QUERIES][PITCH], tile[KEYS][PITCH], weights[QUERIES][KEYS];
} storage;
STATIC_ASSERT(sizeof(storage) <= SHARED_BYTES, "shared memory");

/* A warp's softmax so far: `total` and `mixed` are relative to exp(peak). */
typedef struct {
  float peak[ROWS], total[ROWS], mixed[ROWS][CHANNELS];
} warp_state;

typedef struct {
  i64 batch;
  int head, query, position; /* the tile's first query, and the key that it is level with */
  int first_key;             /* where the sequence's keys start */
  range seen;
} task;

/* Takes this lane's key into a query's softmax, and gives its weight. */
DEVICE float weigh(warp_state *state, int r, float score) {
  float peak = fmaxf(state->peak[r], lanes_max(score, WARP)), base = peak == -infinity() ? 0 : peak;
  float weight = expf(score - base), fade = expf(state->peak[r] - base);
  state->peak[r] = peak;
  state->total[r] = state->total[r] * fade + lanes_sum(weight, WARP);
  UNROLL for (int c = 0; c < CHANNELS; c++) state->mixed[r][c] *= fade;
  return weight;
}

DEVICE void attend_tile(const attention_problem *p, const task *t, warp_state *state, int first_key) {
  storage *shared = (storage *)shared_memory();
  int lane = thread_index() % WARP, row = thread_index() / WARP * ROWS, key = first_key + lane;
  bool present = key < t->seen.end && (!p->mask.dtype || key_shown(p, t->batch, key));
  u32 keys_present = warp_ballot(present);
  if (!keys_present) return;

  float products[ROWS];
  load_rows(p, shared->tile, KEYS, keys_present, &p->k, t->batch, t->first_key + first_key, t->head / p->group);
  multiply_rows(products, shared->q + row, ROWS, shared->tile);
  UNROLL for (int r = 0; r < ROWS; r++) {
    range seen = keys_seen(p, t->position + row + r, 1, t->seen.end);
    bool inside = present && t->query + row + r >= 0 && key >= seen.first && key < seen.end;
    float bias = inside ? bias_of(p, t->batch, t->head, t->query + row + r, key) : -infinity();
    shared->weights[row + r][lane] = weigh(state, r, bias == -infinity() ? bias : exact_score(p, products[r]) + bias);
  }
  load_rows(p, shared->tile, KEYS, keys_present, &p->v, t->batch, t->first_key + first_key, t->head / p->group);
  mix_rows(state->mixed, shared->weights + row, ROWS, shared->tile);
}

DEVICE void attend(const attention_problem *p, i64 batch, int head, int slot) {
  tile_place place = place_tile(p, p->spans, false, QUERIES, slot);
  range keys = p->lengths.dtype ? cached_keys(p, batch) : place.other;
  int before_end = (place.nth + 1) * QUERIES, row = thread_index() / WARP * ROWS;
  task t = {batch, head, length_of(place.own) - before_end, length_of(keys) - before_end, keys.first, {0, 0}};
  if (t.query <= -QUERIES) return;
  t.seen = keys_seen(p, t.position, QUERIES, length_of(keys));

  int token = place.own.first + t.query;
  load_rows(p, ((storage *)shared_memory())->q, QUERIES, ~0U << max_int(-t.query, 0), &p->q, batch, token, head);
  warp_state state = {{0}, {0}, {{0}}};
  UNROLL for (int r = 0; r < ROWS; r++) state.peak[r] = -infinity();
  for (int key = t.seen.first; key < t.seen.end; key += KEYS) attend_tile(p, &t, &state, key);

  UNROLL for (int r = 0; r < ROWS; r++) {
    if (t.query + row + r < 0) continue;
    float total = state.total[r];
    store_row(&p->out, offset_of(&p->out, batch, token + row + r, head), state.mixed[r], total == 0 ? 0 : 1 / total);
    if (p->lse.dtype && thread_index() % WARP == 0)
      store_float(p->lse.data, F32, offset_of(&p->lse, batch, token + row + r, head), state.peak[r] + logf(total));
  }
}

KERNEL(attention_general, attention_problem) {
  await_previous_kernel();
  i64 slots = slots_for(params.spans, params.queries, QUERIES);
  for (i64 item = block_index(); item < params.batches * params.heads * slots; item += block_count())
    attend(&params, item / slots / params.heads, (int)(item / slots % params.heads), (int)(item % slots));
}
