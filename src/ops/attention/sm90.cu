/* out = softmax(scale * q @ k') @ v, on Hopper's tensor cores, in one pass over the keys.
 *
 * Blocks are persistent. One producer thread finds the tasks, skips the tiles of keys that are hidden, and loads the
 * rest by TMA. Each of CONSUMERS warpgroups takes 64 queries through those tiles, last first. Weights stay in registers
 * as the operand of the second product. A consumer forms one tile's softmax while its product with the previous tile's
 * values is running, even from one task to the next.
 *
 * Long tasks come first, and a block takes the next when it is ready. The order of every sum is fixed all the same, so
 * results repeat exactly. */
#include "ops/attention/forward.cuh"
#include "ops/attention/hopper.cuh"
#include "ptx/atomic.cuh"

enum {
  /* A long product with the values is awaited after the exponentials. A short one is awaited before them, so that they
   * hide the rounding and the rescaling. */
  LONG_PRODUCTS = TILE_KEYS * HEAD >= 128 * 128,
  TASKS = 4 /* a task is read until the next has begun, by when the producer can be two further on */
};

typedef struct {
  u8 q[QUERY_STAGES][BOXES * TILE_QUERIES * WIDTH];
  u8 k[STAGES][BOXES * TILE_KEYS * WIDTH];
  u8 v[STAGES][BOXES * TILE_KEYS * WIDTH];
  u8 out[CONSUMERS * WARPGROUP / WARP][WARP_ROWS * OUT_WIDTH];
  stage_barriers q_ring[QUERY_STAGES], k_ring[STAGES], v_ring[STAGES];
  task tasks[TASKS]; /* they come with the queries; a negative head means that there are no more */
  int steps[STAGES]; /* and these with the keys */
} storage;
STATIC_ASSERT(sizeof(storage) <= SHARED_BYTES, "shared memory");

/* How many of each have begun. */
typedef struct {
  u32 tasks, steps;
} progress;

/* ---- The producer ---- */

typedef struct {
  int batch, head, key;
} key_tile;

/* Values are loaded a step after their keys, as the consumers need them. */
DEVICE void load_values(const attention_params *params, storage *shared, u32 steps, key_tile tile) {
  if (steps == 0) return;
  ring_position at = nth_use(steps - 1, STAGES);
  mbarrier *full = ring_acquire(shared->v_ring, at, sizeof shared->v[0]);
  load_tile(shared->v[at.stage], TILE_KEYS, &params->v, full, tile.batch, tile.head, tile.key);
}

DEVICE void load_keys(const attention_params *params, storage *shared, u32 steps, key_tile tile, int flags) {
  ring_position at = nth_use(steps, STAGES);
  ring_wait_free(shared->k_ring, at);
  shared->steps[at.stage] = step_of(tile.key, flags);
  barrier_expect(&shared->k_ring[at.stage].full, sizeof shared->k[0]);
  load_tile(shared->k[at.stage], TILE_KEYS, &params->k, &shared->k_ring[at.stage].full, tile.batch, tile.head,
            tile.key);
}

DEVICE void load_queries(const attention_params *params, storage *shared, u32 tasks, task t) {
  ring_position at = nth_use(tasks, QUERY_STAGES);
  ring_wait_free(shared->q_ring, at);
  shared->tasks[tasks % TASKS] = t;
  mbarrier *full = &shared->q_ring[at.stage].full;
  if (t.head < 0) {
    barrier_arrive(full);
    return;
  }
  barrier_expect(full, sizeof shared->q[0]);
  load_tile(shared->q[at.stage], TILE_QUERIES, &params->q, full, PACKED ? t.start : t.batch, t.head, t.query);
}

DEVICE void load_task(const attention_params *params, storage *shared, progress *done, key_tile *previous, int item) {
  const attention_problem *p = &params->problem;
  tile_place place;
  task t = task_at(params, item, &place);
  if (is_empty(&t)) return;
  key_walk walk = start_walk(params, &t, &place);
  key_tile tile = {PACKED ? place.other.first : t.batch, key_head_of(p, &t), 0};
  bool first = true;
  ROLLED do {
    int flags = walk_on(params, &t, &walk, &tile.key);
    load_keys(params, shared, done->steps, tile, flags);

    /* A single stage of queries is not free until the previous task has had all its values. */
    if (first && QUERY_STAGES > 1) load_queries(params, shared, done->tasks++, t);
    load_values(params, shared, done->steps++, *previous);
    if (first && QUERY_STAGES == 1) load_queries(params, shared, done->tasks++, t);
    *previous = tile;
    first = false;
  }
  while (walk.tiles.first < walk.tiles.end)
    ;
}

DEVICE void produce(const attention_params *params, storage *shared) {
  const attention_schedule *schedule = &params->schedule;
  progress done = {0, 0};
  key_tile previous = {0, 0, 0};
  ROLLED for (int item = block_index(); item < schedule->items;) {
    /* One ticket is drawn for each item, so whoever draws the last can leave the counter at 0. With no tickets, the
     * items are dealt to the blocks back and forth. */
    int ticket = schedule->tickets ? (int)atomic_add_u32(schedule->tickets, 1) : 0;
    load_task(params, shared, &done, &previous, item);
    if (schedule->tickets && ticket == schedule->items - 1) *schedule->tickets = 0;
    item = schedule->tickets ? block_count() + ticket : item + 2 * (block_count() - item % block_count()) - 1;
  }
  load_values(params, shared, done.steps, previous);
  task none = {0, -1, 0, 0, 0};
  load_queries(params, shared, done.tasks, none);
}

/* ---- The consumers ---- */

typedef struct {
  const attention_problem *p;
  storage *shared;
  int warp;
  progress begun;
  softmax state;
} consumer;

/* Consumers issue their products in turn, so that the tensor cores work through each other's softmax. */
DEVICE void await_turn(int warpgroup) {
  if (CONSUMERS > 1) named_sync(1 + warpgroup, 2 * WARPGROUP);
}

DEVICE void pass_turn(int warpgroup) {
  if (CONSUMERS > 1) named_arrive(1 + (warpgroup + 1) % CONSUMERS, 2 * WARPGROUP);
}

DEVICE const task *latest_task(const consumer *c, int back) {
  return &c->shared->tasks[(c->begun.tasks - 1 - back) % TASKS];
}

DEVICE bool begin_task(consumer *c) {
  ring_wait(c->shared->q_ring, nth_use(c->begun.tasks++, QUERY_STAGES));
  return warp_uniform(latest_task(c, 0)->head) >= 0;
}

DEVICE u32 query_stage(const consumer *c) { return (c->begun.tasks - 1) % QUERY_STAGES; }

DEVICE void multiply_keys(const consumer *c, float *scores) {
  const u8 *q = c->shared->q[query_stage(c)] + c->warp / 4 * 64 * WIDTH;
  start_scores(TILE_KEYS, scores, q, TILE_QUERIES, c->shared->k[c->begun.steps % STAGES]);
}

DEVICE void multiply_values(const consumer *c, u32 *weights, float *mixed) {
  start_mixing(HEAD, mixed, weights, c->shared->v[(c->begun.steps - 1) % STAGES], TILE_KEYS);
}

/* Follows the wait for a step's scores, and turns them into weights. */
DEVICE void weigh(consumer *c, int step, const u32 shown[MASK_WORDS], float *scores) {
  const attention_problem *p = c->p;
  wgmma_pin(scores, SCORES);
  ring_release(c->shared->k_ring, c->begun.steps % STAGES, 1);
  if (step & LAST) ring_release(c->shared->q_ring, query_stage(c), 1);

  scale_scores(p, scores, SCORES);
  if (__builtin_expect(step & HIDES, 0)) {
    const task *t = latest_task(c, 0);
    if (SCORE_MASK && step & ALTERED) apply_score_mask(p, t, t->query + c->warp * WARP_ROWS, key_of(step), scores);
    apply_window(p, t->position - key_of(step) + c->warp * WARP_ROWS, key_of(step), scores);
  }
  if (KEY_MASK) apply_key_mask(shown, scores);
  softmax_weigh(p, &c->state, scores, SCORES);

  /* A wait that seems to depend on the weights stops ptxas from moving the next wgmma_wait() above them. */
  ring_position at = nth_use(c->begun.steps, STAGES);
  if (LONG_PRODUCTS) at.parity |= warp_ballot(c->state.total[0] + c->state.total[1] < 0);
  if (LONG_PRODUCTS) ring_wait(c->shared->v_ring, at);
}

DEVICE void await_values(const consumer *c, float *mixed) {
  wgmma_wait(0);
  wgmma_pin(mixed, MIXED);
  ring_release(c->shared->v_ring, (c->begun.steps - 1) % STAGES, 1);
}

/* Mixes in the previous step's values, if `mixes`, while it forms the next step's weights. It gives that step. */
DEVICE int take_step(consumer *c, bool mixes, u32 *weights, float *mixed) {
  float scores[SCORES];
  u32 shown[MASK_WORDS];
  ring_wait(c->shared->k_ring, nth_use(c->begun.steps, STAGES));
  int step = c->shared->steps[c->begun.steps % STAGES];
  fetch_key_mask(c->p, latest_task(c, 0), step, shown);
  if (mixes && !LONG_PRODUCTS) ring_wait(c->shared->v_ring, nth_use(c->begun.steps - 1, STAGES));
  await_turn(c->warp / 4);
  multiply_keys(c, scores);
  if (mixes) multiply_values(c, weights, mixed);
  pass_turn(c->warp / 4);
  step = warp_uniform(step);
  if (mixes)
    wgmma_wait(1);
  else
    wgmma_wait(0);
  weigh(c, step, shown, scores);
  if (mixes) await_values(c, mixed);
  pack_sums(weights, scores, SCORES, DTYPE);
  c->begun.steps++;
  return step;
}

/* Ends the softmax of the task before the latest. It leaves what that task's mixed values must be multiplied by. */
DEVICE void close_softmax(consumer *c, float factors[2]) {
  softmax_finish(&c->state, factors);
  if (c->p->lse.dtype) store_log_sums(c->p, *latest_task(c, 1), c->warp, &c->state);
  c->state = softmax_start();
}

DEVICE void store_results(const consumer *c, const float *mixed) {
  destination to = results_of(c->p, *latest_task(c, 1), c->warp);
  store_rows(to, OUT_DTYPE, c->shared->out[c->warp], OUT_WIDTH, mixed, HEAD);
}

DEVICE void consume(const attention_problem *p, storage *shared, int warp) {
  consumer c = {p, shared, warp, {0, 0}, softmax_start()};
  if (!begin_task(&c)) return;
  if (warp / 4 == CONSUMERS - 1) pass_turn(CONSUMERS - 1);
  float mixed[MIXED] = {0}, factors[2] = {0};
  u32 weights[SCORES / 2];
  int step = take_step(&c, false, weights, mixed);
  ROLLED for (;;) {
    bool closes = step & LAST;
    if (closes) {
      bool more = begin_task(&c);
      close_softmax(&c, factors);
      if (!more) break;
    }
    step = take_step(&c, true, weights, mixed);
    if (!closes) factors[0] = c.state.fade[0], factors[1] = c.state.fade[1];
    scale_rows(mixed, MIXED, factors);
    if (closes) {
      store_results(&c, mixed);
      warp_sync(); /* or ptxas takes the lanes to have parted, keeps the loop's counters for each, and spills */
      UNROLL for (int i = 0; i < MIXED; i++) mixed[i] = 0;
    }
  }
  ring_wait(shared->v_ring, nth_use(c.begun.steps - 1, STAGES));
  multiply_values(&c, weights, mixed);
  await_values(&c, mixed);
  scale_rows(mixed, MIXED, factors);
  store_results(&c, mixed);
  if (warp / 4 == 0) await_turn(0); /* leaves no barrier half open */
}

KERNEL(attention_sm90, attention_params) {
  storage *shared = (storage *)shared_memory();
  int warp = warp_uniform(thread_index() / WARP);
  bool producer = thread_index() == CONSUMERS * WARPGROUP;
  if (producer) {
    tma_prefetch_map(&params.q);
    tma_prefetch_map(&params.k);
    tma_prefetch_map(&params.v);
    ring_init(shared->q_ring, QUERY_STAGES, CONSUMERS * 4);
    ring_init(shared->k_ring, STAGES, CONSUMERS * 4);
    ring_init(shared->v_ring, STAGES, CONSUMERS * 4);
    barrier_init_fence();
  }
  block_sync();
  await_previous_kernel();

  if (warp >= CONSUMERS * 4) {
    if (CONSUMERS > 1) registers_release(CONSUMERS == 2 ? 40 : 32);
    if (producer) produce(&params, shared);
  } else {
    if (CONSUMERS > 1) registers_claim(CONSUMERS == 2 ? 232 : 160);
    consume(&params.problem, shared, warp);
  }
}
