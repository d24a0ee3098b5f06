/* out = softmax(scale * q @ k') @ v, on mma.sync, in one pass over the keys.
 *
 * A block takes a tile of queries through the tiles of keys that are not hidden, last first, and each warp has STRIPS
 * times 16 of them. Values load while the scores are formed, and the next keys while the values are mixed. Weights
 * stay in registers as the operand of the second product. Blocks that share an SM fill each other's waits.
 *
 * The order of every sum is fixed, so results repeat exactly. */
#include "ops/attention/ampere.cuh"
#include "ops/attention/forward.cuh"

typedef struct {
  u8 q[BOXES * TILE_QUERIES * WIDTH]; /* the results leave through it too */
  u8 k[BOXES * TILE_KEYS * WIDTH], v[BOXES * TILE_KEYS * WIDTH];

  /* One thread keeps these, which spares everyone's registers. */
  task task;
  i64 keys, values; /* the offsets of the sequence's */
  key_walk walk;
  int next_step;
} storage;
STATIC_ASSERT(sizeof(storage) <= SHARED_BYTES, "shared memory");

typedef struct {
  softmax state[STRIPS];
  float mixed[STRIPS * MIXED];
} warp_sums;

DEVICE int own_strip(int nth) { return warp_index() * STRIPS + nth; }

/* Turns a tile's products into weights. */
DEVICE void weigh(const attention_problem *p, const task *t, int step, const u32 shown[MASK_WORDS], float *scores,
                  warp_sums *sums) {
  scale_scores(p, scores, STRIPS * SCORES);
  if (__builtin_expect(step & HIDES, 0)) {
    UNROLL for (int i = 0; i < STRIPS; i++) {
      int row = own_strip(i) * WARP_ROWS, key = key_of(step);
      if (SCORE_MASK && step & ALTERED) apply_score_mask(p, t, t->query + row, key, scores + i * SCORES);
      apply_window(p, t->position + row - key, key, scores + i * SCORES);
    }
  }
  UNROLL for (int i = 0; i < STRIPS && KEY_MASK; i++) apply_key_mask(shown, scores + i * SCORES);
  UNROLL for (int i = 0; i < STRIPS; i++) softmax_weigh(p, &sums->state[i], scores + i * SCORES, SCORES);
}

/* Late tiles seldom raise a base. The branch also keeps ptxas from scaling into other registers, and spilling. */
DEVICE void fade_sums(warp_sums *sums) {
  bool raised = false;
  UNROLL for (int i = 0; i < STRIPS; i++) raised |= sums->state[i].fade[0] != 1 || sums->state[i].fade[1] != 1;
  if (!warp_ballot(raised)) return;
  UNROLL for (int i = 0; i < STRIPS; i++) scale_rows(sums->mixed + i * MIXED, MIXED, sums->state[i].fade);
}

DEVICE void store_results(const attention_problem *p, storage *shared, const task *t, warp_sums *sums) {
  UNROLL for (int i = 0; i < STRIPS; i++) {
    float factors[2], *mixed = sums->mixed + i * MIXED;
    softmax_finish(&sums->state[i], factors);
    scale_rows(mixed, MIXED, factors);
    if (p->lse.dtype) store_log_sums(p, *t, own_strip(i), &sums->state[i]);
    store_rows(results_of(p, *t, own_strip(i)), OUT_DTYPE, shared->q + own_strip(i) * WARP_ROWS * WIDTH, WIDTH, mixed,
               HEAD);
  }
}

DEVICE void find_next_step(const attention_params *params, storage *shared) {
  int key, flags = walk_on(params, &shared->task, &shared->walk, &key);
  shared->next_step = step_of(key, flags);
}

DEVICE void find_task(const attention_params *params, storage *shared) {
  const attention_problem *p = &params->problem;
  tile_place place;
  task t = shared->task = task_at(params, block_index(), &place);
  if (is_empty(&t)) return;
  shared->keys = offset_of(&p->k, t.batch, place.other.first, key_head_of(p, &t));
  shared->values = offset_of(&p->v, t.batch, place.other.first, key_head_of(p, &t));
  shared->walk = start_walk(params, &t, &place);
  find_next_step(params, shared);
}

DEVICE void attend(const attention_params *params, storage *shared) {
  const attention_problem *p = &params->problem;
  const task *t = &shared->task;
  int step, next = warp_uniform(shared->next_step);
  load_tile(shared->q, TILE_QUERIES, &p->q, offset_of(&p->q, t->batch, t->start, t->head), t->query);
  load_tile(shared->k, TILE_KEYS, &p->k, shared->keys, key_of(next));

  warp_sums sums;
  UNROLL for (int i = 0; i < STRIPS; i++) sums.state[i] = softmax_start();
  UNROLL for (int i = 0; i < STRIPS * MIXED; i++) sums.mixed[i] = 0;
  ROLLED do {
    float scores[STRIPS * SCORES];
    u32 weights[STRIPS * SCORES / 2], shown[MASK_WORDS];
    step = next;
    await_loads();
    load_tile(shared->v, TILE_KEYS, &p->v, shared->values, key_of(step));
    fetch_key_mask(p, t, step, shown);
    if (thread_index() == 0) find_next_step(params, shared);
    warp_sync();
    form_scores(STRIPS, TILE_KEYS, scores, rows_of(shared->q, TILE_QUERIES, own_strip(0) * WARP_ROWS),
                rows_of(shared->k, TILE_KEYS, 0));

    await_loads();
    next = warp_uniform(shared->next_step);
    if (!(step & LAST)) load_tile(shared->k, TILE_KEYS, &p->k, shared->keys, key_of(next));
    weigh(p, t, step, shown, scores, &sums);
    pack_sums(weights, scores, STRIPS * SCORES, DTYPE);
    fade_sums(&sums);
    mix(STRIPS, TILE_KEYS, HEAD, sums.mixed, weights, rows_of(shared->v, TILE_KEYS, 0), 0);
  }
  while (!(step & LAST))
    ;
  store_results(p, shared, t, &sums);
}

KERNEL(attention_sm80, attention_params) {
  storage *shared = (storage *)shared_memory();
  await_previous_kernel();
  if (thread_index() == 0) find_task(&params, shared);
  block_sync();
  if (!is_empty(&shared->task)) attend(&params, shared);
}
