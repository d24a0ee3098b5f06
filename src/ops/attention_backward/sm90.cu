/* The gradients of attention on Hopper's tensor cores, in one pass with five products:
 *
 *     weights = exp(scale * k @ q' - lse)                 grad_v += weights @ grad_out
 *     slopes = weights * (v @ grad_out' - delta)          grad_k += slopes @ q          grad_q += slopes' @ k
 *
 * A persistent block holds a tile of keys, and takes it through the tiles of queries that see it. Each of two consumer
 * warpgroups keeps the sums of grad_k and grad_v for 64 keys in registers. Heads above 128 would not fit, so there the
 * two have the same keys, and HELD channels each.
 *
 * The product for grad_q needs both consumers' slopes, so it lags a step behind. So neither waits for the other, and
 * the tensor cores work through their exponentials. Its results are added to global memory, in a fixed order if
 * ORDERED. */
#include "ops/attention_backward/sm90_tasks.cuh"
#include "ops/attention_backward/weights.cuh"

enum {
  SHARES_KEYS = TILE_KEYS == 64,
  DRAINS = STAGES == 1 || TILE_QUERIES > 64 /* a step needs the stage, or the registers, of the one before */
};

typedef struct {
  const backward_params *params;
  storage *shared;
  int warp;
  u32 tasks;               /* that are done */
  u32 weighed, multiplied; /* steps whose slopes have been formed, and used for grad_q */
  key_strip strip;
} consumer;

/* The operands of a step's last products. */
typedef struct {
  u32 weights[SCORES / 2], slopes[SCORES / 2];
} step_words;

DEVICE const task *task_of(const consumer *c) { return &c->shared->tasks[c->tasks % 2]; }
DEVICE int first_row(const consumer *c) { return SHARES_KEYS ? 0 : c->warp / 4 * 64; }
DEVICE int first_channel(const consumer *c) { return SHARES_KEYS ? c->warp / 4 * HELD : 0; }

/* The warp's rows in the first box of the next stage of slopes. */
DEVICE u8 *own_slopes(const consumer *c) {
  return c->shared->slopes[c->weighed % SLOPE_STAGES][0] + c->warp * WARP_ROWS * WIDTH;
}

DEVICE void await_slope_stage(const consumer *c) {
  ring_wait_free(c->shared->slope_ring, nth_use(c->weighed, SLOPE_STAGES));
}

DEVICE void await_slopes(const float *deltas, float *slopes) {
  wgmma_wait(0);
  wgmma_pin(slopes, SCORES);
  subtract_deltas(deltas, slopes);
}

DEVICE void multiply_values(const consumer *c, const storage *tiles, float *slopes) {
  start_scores(TILE_QUERIES, slopes, tiles->v + first_row(c) * WIDTH, TILE_KEYS, tiles->grad_out[c->weighed % STAGES]);
}

/* Follows the start of a step's first products, and leaves its slopes in shared memory too. */
DEVICE void weigh(consumer *c, int step, float *scores, float *slopes, step_words *words) {
  const attention_problem *p = &c->params->problem;
  const float *bases = c->shared->statistics[c->weighed % STAGES], *deltas = bases + TILE_QUERIES;
  wgmma_wait(MASKS_FIRST ? 0 : 1);
  wgmma_pin(scores, SCORES);
  if (!MASKS_FIRST) scale_scores(p, scores, SCORES);
  if (SOFTCAP) {
    await_slopes(deltas, slopes);
    pass_through_cap(p, scores, slopes);
    await_slope_stage(c); /* early, or ptxas mixes what follows with the cap, and spills */
  }
  hide_scores(c->params, task_of(c), c->strip, step, scores);
  weigh_scores(p, bases, scores);
  wgmma_pin(scores, SCORES);

  /* Waiting here also stops ptxas from moving the next wgmma_wait() above the exponentials. */
  await_slope_stage(c);
  if (MASKS_FIRST) multiply_values(c, c->shared, slopes);
  if (!SOFTCAP) await_slopes(deltas, slopes);
  UNROLL for (int i = 0; i < SCORES; i++) slopes[i] *= scores[i];
  pack_sums(words->weights, scores, SCORES, DTYPE);
  pack_sums(words->slopes, slopes, SCORES, DTYPE);

  int lane = thread_index() % WARP;
  int first = (int)(own_slopes(c) - (u8 *)c->shared) + swizzle(lane % 16 * WIDTH + lane / 16 * 16, WIDTH);
  UNROLL for (int column = 0; column < TILE_QUERIES; column += 16) {
    int offset = (first ^ column % 64 * 2) + column / 64 * (int)sizeof c->shared->slopes[0][0];
    store_matrices((u8 *)c->shared + offset, words->slopes + column / 4);
  }
  async_proxy_fence();
  warp_sync();
  if (lane == 0) barrier_arrive(&c->shared->slope_ring[c->weighed % SLOPE_STAGES].full);
  c->weighed++;
}

/* Starts one of the consumer's pieces of slopes' @ k, for the oldest stage of slopes. */
DEVICE void start_piece(const consumer *c, int own_piece, float *sums) {
  int piece = c->warp / 4 * OWN_PIECES + own_piece;
  const u8 *slopes = c->shared->slopes[c->multiplied % SLOPE_STAGES][piece / BOXES];
  u64 left = describe(slopes + (SHARES_KEYS ? c->warp / 4 * 64 * WIDTH : 0), 0);
  u64 right = describe(c->shared->k + piece % BOXES * TILE_KEYS * WIDTH, 0);
  wgmma_fence();
  UNROLL for (int key = 0; key < TILE_KEYS; key += 16) {
    wgmma_shared(PIECE, DTYPE, sums, descriptor_plus(left, key * WIDTH), 1, descriptor_plus(right, key * WIDTH), 1,
                 key > 0);
  }
  wgmma_commit();
}

DEVICE void stage_piece(const consumer *c, int own_piece, float *sums) {
  float *staged = c->shared->sums[c->warp / 4] + own_piece * 64 * PIECE;
  wgmma_pin(sums, PIECE / 2);
  if (own_piece == OWN_PIECES - 1) ring_release(c->shared->slope_ring, c->multiplied % SLOPE_STAGES, 1);
  if (own_piece == 0) ring_wait_free(c->shared->sum_ring[c->warp / 4], nth_use(c->multiplied, 1));
  UNROLL for (int i = 0; i < PIECE / 2; i += 4) {
    store_floats(staged, F32, i * WARPGROUP + thread_index() % WARPGROUP * 4, sums + i, 4);
  }
}

DEVICE void start_key_sums(const consumer *c, step_words *words, key_sums *sums) {
  int stage = (int)((c->weighed - 1) % STAGES), offset = first_channel(c) * 2 * TILE_QUERIES;
  start_mixing(HELD, sums->v, words->weights, c->shared->grad_out[stage] + offset, TILE_QUERIES);
  start_mixing(HELD, sums->k, words->slopes, c->shared->q[stage] + offset, TILE_QUERIES);
}

/* Follows the wait for start_key_sums(). */
DEVICE void release_queries(const consumer *c, step_words *words, key_sums *sums) {
  wgmma_pin(sums->v, HELD / 2);
  wgmma_pin(sums->k, HELD / 2);
  wgmma_pin_words(words->weights, SCORES / 2);
  wgmma_pin_words(words->slopes, SCORES / 2);
  ring_release(c->shared->query_ring, (c->weighed - 1) % STAGES, 1);
}

/* Forms the oldest stage's pieces of grad_q and hands them on. With `words`, start_key_sums() runs meanwhile. */
DEVICE void multiply_slopes(consumer *c, step_words *words, key_sums *sums) {
  ring_wait(c->shared->slope_ring, nth_use(c->multiplied, SLOPE_STAGES));
  UNROLL for (int piece = 0; piece < OWN_PIECES; piece++) {
    float piece_sums[PIECE / 2];
    start_piece(c, piece, piece_sums);
    if (words && piece == OWN_PIECES - 1) {
      start_key_sums(c, words, sums);
      wgmma_wait(2);
    } else {
      wgmma_wait(0);
    }
    stage_piece(c, piece, piece_sums);
  }
  async_proxy_fence();
  warp_sync();
  if (thread_index() % WARP == 0) barrier_arrive(&c->shared->sum_ring[c->warp / 4][0].full);
  c->multiplied++;
}

/* Forms a step's words. If it `follows` another, that one's key sums have been started. */
DEVICE void take_step(consumer *c, int step, bool follows, step_words *words, key_sums *sums) {
  float scores[SCORES], slopes[SCORES];
  /* The offset is always 0. Not knowing that, ptxas does not hold every descriptor from step to step, and spill. */
  const storage *tiles = (const storage *)((const u8 *)c->shared + (c->weighed >> 31 << 10));
  ring_position at = nth_use(c->weighed, STAGES);
  if (follows && DRAINS) {
    wgmma_wait(0);
    release_queries(c, words, sums);
  }
  ring_wait(c->shared->query_ring, at);
  start_scores(TILE_QUERIES, scores, tiles->k + first_row(c) * WIDTH, TILE_KEYS, tiles->q[at.stage]);
  if (follows && !DRAINS) {
    wgmma_wait(1);
    release_queries(c, words, sums);
  }
  if (!MASKS_FIRST) multiply_values(c, tiles, slopes);
  weigh(c, step, scores, slopes, words);
}

DEVICE int next_step(const consumer *c, int step) {
  return MASKED ? warp_uniform(skip_hidden(c->params, task_of(c), step)) : step;
}

DEVICE void take_steps(consumer *c, int step, int end, key_sums *sums) {
  step_words words;
  take_step(c, step, false, &words, sums);
  step = next_step(c, step + 1);
  if (step < end) {
    start_key_sums(c, &words, sums);
    take_step(c, step, true, &words, sums);
    ROLLED while ((step = next_step(c, step + 1)) < end) {
      multiply_slopes(c, &words, sums);
      take_step(c, step, true, &words, sums);
    }
    multiply_slopes(c, 0, sums);
  }
  multiply_slopes(c, &words, sums);
  ring_release(c->shared->key_ring, 0, 1);
  wgmma_wait(0);
  release_queries(c, &words, sums);
}

/* The results pass through the warp's rows in the next stage of slopes. */
DEVICE void store_key_sums(const consumer *c, key_sums *sums) {
  const attention_problem *p = &c->params->problem;
  destination to_k = results_of(p, &c->params->grad.k, task_of(c), c->strip, first_channel(c));
  destination to_v = results_of(p, &c->params->grad.v, task_of(c), c->strip, first_channel(c));
  UNROLL for (int i = 0; i < HELD / 2; i++) sums->k[i] *= p->scale;
  await_slope_stage(c);
  store_rows(to_v, V_DTYPE, own_slopes(c), BOX_WIDTH(SIZE_OF(V_DTYPE) * HELD), sums->v, HELD);
  store_rows(to_k, K_DTYPE, own_slopes(c), BOX_WIDTH(SIZE_OF(K_DTYPE) * HELD), sums->k, HELD);
  warp_sync();
}

DEVICE void consume(const backward_params *params, storage *shared, int warp) {
  consumer c = {params, shared, warp, 0, 0, 0, {0, 0}};
  ROLLED for (;; c.tasks++) {
    ring_wait(shared->key_ring, nth_use(c.tasks, 1));
    const task *t = task_of(&c);
    if (warp_uniform(t->head) < 0) break;
    c.strip.key = warp_uniform(t->key) + first_row(&c) + warp % 4 * WARP_ROWS;
    c.strip.position = c.strip.key - warp_uniform(length_of(t->keys)) + TILE_QUERIES;
    int step = next_step(&c, warp_uniform(t->steps.first)), end = warp_uniform(t->steps.end);
    c.weighed = c.multiplied = warp_uniform(c.weighed); /* so that they stay in uniform registers */
    key_sums sums = {{0}, {0}};
    if (step < end)
      take_steps(&c, step, end, &sums);
    else
      ring_release(shared->key_ring, 0, 1);
    store_key_sums(&c, &sums);
  }
}

KERNEL(attention_backward_sm90, backward_params) {
  storage *shared = (storage *)shared_memory();
  int warp = warp_uniform(thread_index() / WARP), helper = warp - CONSUMERS * 4;
  if (thread_index() == 0) {
    tma_prefetch_map(&params.q);
    tma_prefetch_map(&params.k);
    tma_prefetch_map(&params.v);
    tma_prefetch_map(&params.grad_out);
    ring_init(shared->key_ring, 1, CONSUMERS * 4 + CONSUMERS);
    ring_init(shared->query_ring, STAGES, CONSUMERS * 4);
    ring_init_for(shared->slope_ring, SLOPE_STAGES, CONSUMERS * 4, CONSUMERS * 4);
    for (int i = 0; i < CONSUMERS; i++) ring_init_for(shared->sum_ring[i], 1, 4, 1);
    barrier_init_fence();
  }
  block_sync();
  await_previous_kernel();

  if (helper >= 0) {
    registers_release(40);
    if (thread_index() % WARP == 0 && helper == CONSUMERS) load(&params, shared);
    if (thread_index() % WARP == 0 && helper < CONSUMERS) add_sums(&params, shared, helper);
  } else {
    registers_claim(232);
    consume(&params, shared, warp);
  }
}
