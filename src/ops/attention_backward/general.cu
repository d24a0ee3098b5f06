/* The gradients of attention in IEEE fp32, for any strides and sizes, in two launches that mirror each other.
 * In the first, a block owns 8 queries and sums grad_q over tiles of 32 keys; it also leaves the deltas. In the second,
 * with OWNS_KEYS, it owns 8 keys and sums grad_k and grad_v over tiles of 32 queries. A warp takes 2 of the owned
 * tokens, and a lane stands for one of the tile's, or for some channels. Nothing is shared, so results repeat. */
#include "ops/attention/general.cuh"
#include "ops/attention_backward/params.cuh"
#include "ptx/reduce.cuh"

enum { OWNED = BACKWARD_GENERAL_ROWS, ROWS = OWNED / (THREADS / WARP) };

/* A token has two rows: q and grad_out for a query, and k and v for a key. */
typedef struct {
  float first[OWNED][PITCH], second[OWNED][PITCH], tile[WARP][PITCH];
  float weights[OWNED][WARP], slopes[OWNED][WARP];
} storage;
STATIC_ASSERT(sizeof(storage) <= SHARED_BYTES, "shared memory");

typedef struct {
  i64 batch;
  tile_place place;
  int token;    /* the warp's first */
  int position; /* the token of the other kind that it is level with */
  float deltas[ROWS];
  float first_sums[ROWS][CHANNELS], second_sums[ROWS][CHANNELS];
} task;

DEVICE range partners(const attention_problem *p, int position, int count, int others) {
  return OWNS_KEYS ? queries_seeing(p, position, count, others) : keys_seen(p, position, count, others);
}

/* The weight of owned token r with this lane's, and the slope of the loss against their product. */
DEVICE void weigh(const backward_general_params *params, const task *t, int head, int r, int other, float product,
                  float grad_weight) {
  const attention_problem *p = &params->problem;
  storage *shared = (storage *)shared_memory();
  range seen = partners(p, t->position + r, 1, length_of(t->place.other));
  int query = OWNS_KEYS ? other : t->token + r, key = OWNS_KEYS ? t->token + r : other;
  int token = query + (OWNS_KEYS ? t->place.other.first : t->place.own.first);
  float weight = 0, slope = 0;
  if (t->token + r >= 0 && other >= seen.first && other < seen.end) {
    float bias = bias_of(p, t->batch, head, query, key), score = exact_score(p, product);
    float lse = load_float(p->lse.data, F32, offset_of(&p->lse, t->batch, token, head));
    float delta = OWNS_KEYS ? load_float(params->deltas.data, F32, offset_of(&params->deltas, t->batch, token, head))
                            : t->deltas[r];
    if (bias != -infinity() && lse != -infinity()) {
      float squashed = p->softcap > 0 ? score / p->softcap : 0;
      weight = expf(score + bias - lse);
      slope = weight * (grad_weight - delta) * (1 - squashed * squashed);
    }
  }
  int row = thread_index() / WARP * ROWS + r;
  shared->weights[row][thread_index() % WARP] = weight;
  shared->slopes[row][thread_index() % WARP] = slope;
}

DEVICE void pass_tile_back(const backward_general_params *params, task *t, int head, int first, int end) {
  const attention_problem *p = &params->problem;
  storage *shared = (storage *)shared_memory();
  int row = thread_index() / WARP * ROWS, other = first + thread_index() % WARP;
  int token = t->place.other.first + first, its_head = OWNS_KEYS ? head : head / p->group;
  u32 present = warp_ballot(other < end && (OWNS_KEYS || !p->mask.dtype || key_shown(p, t->batch, other)));
  const attention_tensor *second = OWNS_KEYS ? &params->grad.out : &p->v;

  float products[ROWS], grad_weights[ROWS];
  load_rows(p, shared->tile, WARP, present, second, t->batch, token, its_head);
  multiply_rows(grad_weights, shared->second + row, ROWS, shared->tile);
  load_rows(p, shared->tile, WARP, present, OWNS_KEYS ? &p->q : &p->k, t->batch, token, its_head);
  multiply_rows(products, shared->first + row, ROWS, shared->tile);
  UNROLL for (int r = 0; r < ROWS; r++) weigh(params, t, head, r, other, products[r], grad_weights[r]);
  warp_sync();
  mix_rows(t->first_sums, shared->slopes + row, ROWS, shared->tile);
  if (!OWNS_KEYS) return;
  load_rows(p, shared->tile, WARP, present, second, t->batch, token, its_head);
  mix_rows(t->second_sums, shared->weights + row, ROWS, shared->tile);
}

DEVICE float leave_delta(const backward_general_params *params, i64 batch, int token, int head, const float *grad_out) {
  const attention_tensor *out = &params->problem.out;
  float delta = 0;
  for (int c = thread_index() % WARP; c < HEAD; c += WARP)
    delta += grad_out[c] * load_float(out->data, out->dtype, offset_of(out, batch, token, head) + c * out->channel);
  delta = lanes_sum(delta, WARP);
  if (thread_index() % WARP == 0)
    store_float(params->deltas.data, F32, offset_of(&params->deltas, batch, token, head), delta);
  return delta;
}

DEVICE void pass_back(const backward_general_params *params, i64 batch, int head, int slot) {
  const attention_problem *p = &params->problem;
  const attention_gradients *grad = &params->grad;
  storage *shared = (storage *)shared_memory();
  tile_place place = place_tile(p, p->spans, OWNS_KEYS, OWNED, slot);
  int before_end = (place.nth + 1) * OWNED, row = thread_index() / WARP * ROWS;
  int first = length_of(place.own) - before_end, position = length_of(place.other) - before_end;
  if (first <= -OWNED) return;
  task t = {batch, place, first + row, position + row, {0}, {{0}}, {{0}}};

  int token = place.own.first + first;
  u32 present = ~0U << max_int(-first, 0);
  load_rows(p, shared->first, OWNED, present, OWNS_KEYS ? &p->k : &p->q, batch, token, head);
  load_rows(p, shared->second, OWNED, present, OWNS_KEYS ? &p->v : &grad->out, batch, token, head);
  UNROLL for (int r = 0; r < ROWS && !OWNS_KEYS; r++) {
    if (t.token + r >= 0) t.deltas[r] = leave_delta(params, batch, token + row + r, head, shared->second[row + r]);
  }

  range others = partners(p, position, OWNED, length_of(place.other));
  int heads = OWNS_KEYS ? p->group : 1;
  for (int query_head = head * heads; query_head < min_int((head + 1) * heads, p->heads); query_head++) {
    for (int other = others.first; other < others.end; other += WARP)
      pass_tile_back(params, &t, query_head, other, others.end);
  }
  UNROLL for (int r = 0; r < ROWS; r++) {
    if (t.token + r < 0) continue;
    const attention_tensor *result = OWNS_KEYS ? &grad->k : &grad->q;
    store_row(result, offset_of(result, batch, token + row + r, head), t.first_sums[r], p->scale);
    if (OWNS_KEYS) store_row(&grad->v, offset_of(&grad->v, batch, token + row + r, head), t.second_sums[r], 1);
  }
}

KERNEL(attention_backward_general, backward_general_params) {
  await_previous_kernel();
  const attention_problem *p = &params.problem;
  i64 slots = slots_for(p->spans, OWNS_KEYS ? p->keys : p->queries, OWNED), heads = OWNS_KEYS ? p->key_heads : p->heads;
  for (i64 item = block_index(); item < p->batches * heads * slots; item += block_count())
    pass_back(&params, item / slots / heads, (int)(item / slots % heads), (int)(item % slots));
}
