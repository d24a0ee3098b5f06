/* The gradients of attention on mma.sync, in one pass with five products:
 *
 *     weights = exp(scale * k @ q' - lse)                 grad_v += weights @ grad_out
 *     slopes = weights * (v @ grad_out' - delta)          grad_k += slopes @ q          grad_q += slopes' @ k
 *
 * A block holds a tile of keys, and takes it through the tiles of queries that see it. Each warp keeps the sums of
 * grad_k and grad_v for 16 keys in registers. Heads above 128 would not fit, so there two warps have the same keys, and
 * HELD channels each.
 *
 * The product for grad_q takes every warp's slopes from shared memory, while the next queries load. Its results are
 * added to global memory, in a fixed order if ORDERED. */
#include "ops/attention/ampere.cuh"
#include "ops/attention_backward/weights.cuh"

enum {
  KEY_WARPS = TILE_KEYS / WARP_ROWS,
  QUERY_STRIPS = TILE_QUERIES / WARP_ROWS,
  SLOPE_WIDTH = 2 * TILE_QUERIES,

  /* Two warps share the work of keeping the order, since each part waits for global memory. */
  AWAITS_TURNS = 0,
  PASSES_TURNS = THREADS - WARP
};

typedef struct {
  u8 k[BOXES * TILE_KEYS * WIDTH];
  u8 v[BOXES * TILE_KEYS * WIDTH]; /* the results leave through it too */
  u8 q[BOXES * TILE_QUERIES * WIDTH], grad_out[BOXES * TILE_QUERIES * WIDTH];
  u8 slopes[TILE_KEYS * SLOPE_WIDTH];
  float statistics[2 * TILE_QUERIES];
  task task;
  bool found;
} storage;
STATIC_ASSERT(sizeof(storage) <= SHARED_BYTES, "shared memory");

DEVICE int first_row(void) { return warp_index() % KEY_WARPS * WARP_ROWS; }
DEVICE int first_channel(void) { return HELD < HEAD ? warp_index() / KEY_WARPS * HELD : 0; }

DEVICE key_strip own_strip(const task *t) {
  int key = t->key + first_row();
  key_strip strip = {key, key - length_of(t->keys) + TILE_QUERIES};
  return strip;
}

DEVICE i64 counter_of(const backward_params *params, const task *t, int step) {
  return step_entry(params, t, step) * BACKWARD_CONSUMERS;
}

DEVICE void load_keys(const attention_problem *p, storage *shared) {
  const task *t = &shared->task;
  load_tile(shared->k, TILE_KEYS, &p->k, offset_of(&p->k, t->batch, t->keys.first, t->head), t->key);
  load_tile(shared->v, TILE_KEYS, &p->v, offset_of(&p->v, t->batch, t->keys.first, t->head), t->key);
}

DEVICE void load_queries(const backward_params *params, storage *shared, int step) {
  const task *t = &shared->task;
  const attention_tensor *q = &params->problem.q, *grad_out = &params->grad.out;
  int head = step_head(t, step), query = step_query(t, step), own = 4 * thread_index();
  load_tile(shared->q, TILE_QUERIES, q, offset_of(q, t->batch, t->queries.first, head), query);
  load_tile(shared->grad_out, TILE_QUERIES, grad_out, offset_of(grad_out, t->batch, t->queries.first, head), query);
  if (own < 2 * TILE_QUERIES)
    copy_async(shared->statistics + own, params->statistics + step_entry(params, t, step) * 2 * TILE_QUERIES + own, 16);
}

DEVICE void form_slopes(const storage *shared, float *slopes) {
  form_scores(1, TILE_QUERIES, slopes, rows_of(shared->v, TILE_KEYS, first_row()),
              rows_of(shared->grad_out, TILE_QUERIES, 0));
  subtract_deltas(shared->statistics + TILE_QUERIES, slopes);
}

/* Leaves a step's weights in `scores`, and its slopes in `slopes`. */
DEVICE void weigh(const backward_params *params, const storage *shared, int step, float *scores, float *slopes) {
  const attention_problem *p = &params->problem;
  form_scores(1, TILE_QUERIES, scores, rows_of(shared->k, TILE_KEYS, first_row()), rows_of(shared->q, TILE_QUERIES, 0));
  if (!MASKS_FIRST) scale_scores(p, scores, SCORES);
  if (SOFTCAP) {
    form_slopes(shared, slopes);
    pass_through_cap(p, scores, slopes);
  }
  hide_scores(params, &shared->task, own_strip(&shared->task), step, scores);
  weigh_scores(p, shared->statistics, scores);
  if (!SOFTCAP) form_slopes(shared, slopes);
  UNROLL for (int i = 0; i < SCORES; i++) slopes[i] *= scores[i];
}

/* Adds a step to the warp's sums, and leaves its slopes in shared memory. */
DEVICE void add_to_key_sums(const backward_params *params, storage *shared, int step, key_sums *sums) {
  const task *t = &shared->task;
  float scores[SCORES], slopes[SCORES];
  u32 weight_words[SCORES / 2], slope_words[SCORES / 2];
  weigh(params, shared, step, scores, slopes);
  pack_sums(weight_words, scores, SCORES, DTYPE);
  pack_sums(slope_words, slopes, SCORES, DTYPE);
  if (first_channel() == 0) store_sums(shared->slopes + first_row() * SLOPE_WIDTH, SLOPE_WIDTH, DTYPE, slopes);
  if (thread_index() == AWAITS_TURNS) await_turn(params, t, counter_of(params, t, step), follows_another(t, step));
  warp_sync();
  int held = first_channel() * 2 * TILE_QUERIES;
  mix(1, TILE_QUERIES, HELD, sums->v, weight_words, rows_of(shared->grad_out + held, TILE_QUERIES, 0), 0);
  mix(1, TILE_QUERIES, HELD, sums->k, slope_words, rows_of(shared->q + held, TILE_QUERIES, 0), 0);
}

/* Adds slopes' @ k to the sums of grad_q. A warp takes 16 queries and SHARE channels at a time. */
DEVICE void add_to_query_sums(const backward_params *params, const storage *shared, int step) {
  ROLLED for (int part = warp_index(); part < QUERY_STRIPS * HEAD / SHARE; part += WARPS) {
    int strip = part % QUERY_STRIPS, channel = part / QUERY_STRIPS * SHARE;
    float sums[SHARE / 2] = {0};
    UNROLL for (int key = 0; key < TILE_KEYS; key += 16) {
      u32 words[4];
      load_matrices_transposed(words,
                               square_at(rows_of(shared->slopes, TILE_KEYS, 0), SLOPE_WIDTH, key, 16 * strip, false));
      mix(1, 16, SHARE, sums, words, rows_of(shared->k + key * WIDTH, TILE_KEYS, 0), channel);
    }
    float *to = params->sums + step_entry(params, &shared->task, step) * TILE_FLOATS + channel * TILE_QUERIES +
                strip * 4 * WARP + thread_index() % WARP;
    if (CLEARS || follows_another(&shared->task, step)) {
      UNROLL for (int i = 0; i < SHARE / 2; i++)
          atomic_add_float(to + i / 4 * 8 * TILE_QUERIES + i % 4 * WARP, sums[i]);
    } else {
      UNROLL for (int i = 0; i < SHARE / 2; i++) to[i / 4 * 8 * TILE_QUERIES + i % 4 * WARP] = sums[i];
    }
  }
}

/* Follows a barrier, and passes on the turns of the steps that the block has just taken or skipped. */
DEVICE void pass_turns(const backward_params *params, const task *t, int first, int end) {
  ROLLED for (int step = first; ORDERED && thread_index() == PASSES_TURNS && step < end; step++) {
    if (MASKED) await_turn(params, t, counter_of(params, t, step), follows_another(t, step));
    pass_turn(params, t, counter_of(params, t, step), follows_another(t, step));
  }
  warp_sync();
}

DEVICE void store_key_sums(const backward_params *params, storage *shared, key_sums *sums) {
  const attention_problem *p = &params->problem;
  const task *t = &shared->task;
  u8 *box = shared->v + warp_index() * WARP_ROWS * WIDTH;
  UNROLL for (int i = 0; i < HELD / 2; i++) sums->k[i] *= p->scale;
  store_rows(results_of(p, &params->grad.v, t, own_strip(t), first_channel()), V_DTYPE, box, WIDTH, sums->v, HELD);
  store_rows(results_of(p, &params->grad.k, t, own_strip(t), first_channel()), K_DTYPE, box, WIDTH, sums->k, HELD);
}

DEVICE void pass_back(const backward_params *params, storage *shared) {
  const task *t = &shared->task;
  key_sums sums = {{0}, {0}};
  int passed = t->steps.first, step = skip_hidden(params, t, passed);
  if (step < t->steps.end) load_keys(&params->problem, shared), load_queries(params, shared, step);
  ROLLED for (;;) {
    await_loads();
    pass_turns(params, t, passed, step);
    if (step == t->steps.end) break;
    add_to_key_sums(params, shared, step, &sums);
    passed = step, step = skip_hidden(params, t, step + 1);
    block_sync();
    if (step < t->steps.end) load_queries(params, shared, step);
    add_to_query_sums(params, shared, passed);
  }
  store_key_sums(params, shared, &sums);
}

/* It gives false when there are no more. */
DEVICE bool draw_task(const backward_params *params, task *t) {
  ROLLED for (int item; (item = draw_item(params)) < params->schedule.items;) {
    if (locate(params, item, t)) return true;
  }
  return false;
}

KERNEL(attention_backward_sm80, backward_params) {
  storage *shared = (storage *)shared_memory();
  await_previous_kernel();
  ROLLED for (;;) {
    if (thread_index() == 0) shared->found = draw_task(&params, &shared->task);
    block_sync();
    if (!shared->found) return;
    pass_back(&params, shared);
    block_sync();
  }
}
