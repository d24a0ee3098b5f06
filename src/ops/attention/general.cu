/* Attention in IEEE fp32, for any strides and sizes, with no memory that grows with the lengths.
 * A block takes 16 queries of one head through tiles of 32 keys, and a warp takes 4 of them. A lane stands for a key
 * while scores are formed, and for some channels while values are mixed. Keys and values take turns in one buffer. */
#include "ops/attention/params.cuh"
#include "ptx/element.cuh"
#include "ptx/reduce.cuh"

enum {
  QUERIES = ATTENTION_GENERAL_QUERIES,
  KEYS = ATTENTION_GENERAL_KEYS,
  ROWS = QUERIES / (THREADS / WARP),   /* for each warp */
  CHANNELS = (HEAD + WARP - 1) / WARP, /* for each lane */
  PITCH = HEAD | 1                     /* odd, so that a column spans all banks */
};

typedef struct {
  float q[QUERIES][PITCH], tile[KEYS][PITCH], weights[QUERIES][KEYS];
} storage;
STATIC_ASSERT(sizeof(storage) <= SHARED_BYTES, "shared memory");

/* The softmax so far: `total` and `mixed` are relative to exp(peak). */
typedef struct {
  float peak, total, mixed[CHANNELS];
} query_state;

DEVICE i64 offset_of(const attention_tensor *tensor, i64 batch, i64 token, i64 head) {
  return batch * tensor->batch + token * tensor->token + head * tensor->head;
}

/* Row i is loaded if bit i of `present` is set, and is zero otherwise. */
DEVICE void load_rows(float rows[][PITCH], int count, u32 present, const attention_tensor *tensor, i64 start) {
  block_sync();
  for (int i = thread_index(); i < count * HEAD; i += THREADS) {
    int row = i / HEAD, channel = i % HEAD;
    i64 offset = start + row * tensor->token + channel * tensor->channel;
    rows[row][channel] = present >> row & 1 ? load_float(tensor->data, DTYPE, offset) : 0;
  }
  block_sync();
}

/* Takes this lane's key into a query's softmax, and gives its weight. */
DEVICE float weigh(query_state *state, float score) {
  float peak = fmaxf(state->peak, lanes_max(score, WARP)), base = peak == -infinity() ? 0 : peak;
  float weight = expf(score - base), fade = expf(state->peak - base);
  state->peak = peak;
  state->total = state->total * fade + lanes_sum(weight, WARP);
  UNROLL for (int c = 0; c < CHANNELS; c++) state->mixed[c] *= fade;
  return weight;
}

DEVICE void attend_tile(const attention_general_params *p, query_state states[ROWS], i64 batch, i64 head, i64 query,
                        i64 first_key) {
  storage *shared = (storage *)shared_memory();
  int lane = thread_index() % WARP, row = thread_index() / WARP * ROWS;
  i64 key = first_key + lane;
  bool present = key < p->keys && (!MASKED || ((const u8 *)p->mask.data)[offset_of(&p->mask, batch, key, 0)]);
  u32 keys_present = warp_ballot(present);

  load_rows(shared->tile, KEYS, keys_present, &p->k, offset_of(&p->k, batch, first_key, head / p->group));
  float scores[ROWS] = {0};
  for (int c = 0; c < HEAD; c++) {
    UNROLL for (int r = 0; r < ROWS; r++) scores[r] += shared->q[row + r][c] * shared->tile[lane][c];
  }
  UNROLL for (int r = 0; r < ROWS; r++) {
    bool visible = present && (!CAUSAL || key <= query + row + r + p->keys - p->queries);
    shared->weights[row + r][lane] = weigh(&states[r], visible ? scores[r] * p->scale : -infinity());
  }

  load_rows(shared->tile, KEYS, keys_present, &p->v, offset_of(&p->v, batch, first_key, head / p->group));
  UNROLL for (int c = 0; c < CHANNELS; c++) {
    float mixed[ROWS] = {0};
    for (int k = 0; k < KEYS; k++) {
      float value = shared->tile[k][min_int(c * WARP + lane, HEAD - 1)];
      UNROLL for (int r = 0; r < ROWS; r++) mixed[r] += shared->weights[row + r][k] * value;
    }
    UNROLL for (int r = 0; r < ROWS; r++) states[r].mixed[c] += mixed[r];
  }
}

DEVICE void finish(const attention_general_params *p, const query_state *state, i64 batch, i64 head, i64 query) {
  int lane = thread_index() % WARP;
  UNROLL for (int c = 0; c < CHANNELS; c++) {
    i64 offset = offset_of(&p->out, batch, query, head) + (c * WARP + lane) * p->out.channel;
    if (c * WARP + lane < HEAD)
      store_float(p->out.data, OUT_DTYPE, offset, state->total == 0 ? 0 : state->mixed[c] / state->total);
  }
  if (WITH_LSE && lane == 0)
    store_float(p->lse.data, F32, offset_of(&p->lse, batch, query, head), state->peak + logf(state->total));
}

KERNEL(attention_general, attention_general_params) {
  await_previous_kernel();
  storage *shared = (storage *)shared_memory();
  i64 tiles = (params.queries + QUERIES - 1) / QUERIES;
  for (i64 item = block_index(); item < params.batches * params.heads * tiles; item += block_count()) {
    i64 batch = item / tiles / params.heads, head = item / tiles % params.heads, query = item % tiles * QUERIES;
    int count = (int)min_i64(QUERIES, params.queries - query), row = thread_index() / WARP * ROWS;
    load_rows(shared->q, QUERIES, (1U << count) - 1, &params.q, offset_of(&params.q, batch, query, head));

    query_state states[ROWS] = {{0, 0, {0}}};
    UNROLL for (int r = 0; r < ROWS; r++) states[r].peak = -infinity();
    i64 keys = CAUSAL ? query + count + params.keys - params.queries : params.keys;
    for (i64 first_key = 0; first_key < keys; first_key += KEYS)
      attend_tile(&params, states, batch, head, query, first_key);
    UNROLL for (int r = 0; r < ROWS; r++) {
      if (row + r < count) finish(&params, &states[r], batch, head, query + row + r);
    }
  }
}
