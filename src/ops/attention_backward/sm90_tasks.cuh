/* The shared memory of sm90.cu, and the two kinds of thread that serve its consumers. */
#ifndef KILN_OPS_ATTENTION_BACKWARD_SM90_TASKS_CUH
#define KILN_OPS_ATTENTION_BACKWARD_SM90_TASKS_CUH

#include "ops/attention/hopper.cuh"
#include "ops/attention_backward/tasks.cuh"
#include "ptx/bulk.cuh"

enum {
  CONSUMERS = BACKWARD_CONSUMERS,
  OWN_PIECES = TILE_QUERIES / 64 * BOXES / CONSUMERS, /* of grad_q, each 64 queries by PIECE channels */
  OWN_FLOATS = OWN_PIECES * 64 * PIECE,
  SLOPE_STAGES = 2
};

typedef struct {
  u8 k[BOXES * TILE_KEYS * WIDTH], v[BOXES * TILE_KEYS * WIDTH];
  u8 q[STAGES][BOXES * TILE_QUERIES * WIDTH], grad_out[STAGES][BOXES * TILE_QUERIES * WIDTH];
  u8 slopes[SLOPE_STAGES][TILE_QUERIES / 64][CONSUMERS * 64 * WIDTH]; /* a row for each key */
  float sums[CONSUMERS][OWN_FLOATS];
  float statistics[STAGES][2 * TILE_QUERIES];
  stage_barriers key_ring[1], query_ring[STAGES], slope_ring[SLOPE_STAGES], sum_ring[CONSUMERS][1];

  /* Each comes with its keys, and is read until its results are stored. A negative head means no more. */
  task tasks[2];
} storage;
STATIC_ASSERT(sizeof(storage) <= SHARED_BYTES, "shared memory");

DEVICE void load_queries(const backward_params *params, storage *shared, const task *t, int step, u32 nth) {
  ring_position at = nth_use(nth, STAGES);
  mbarrier *full = ring_acquire(shared->query_ring, at, 2 * sizeof shared->q[0] + sizeof shared->statistics[0]);
  int batch = PACKED ? t->queries.first : t->batch, head = step_head(t, step), query = step_query(t, step);
  load_tile(shared->q[at.stage], TILE_QUERIES, &params->q, full, batch, head, query);
  load_tile(shared->grad_out[at.stage], TILE_QUERIES, &params->grad_out, full, batch, head, query);
  bulk_load(shared->statistics[at.stage], params->statistics + step_entry(params, t, step) * 2 * TILE_QUERIES,
            sizeof shared->statistics[0], full);
}

DEVICE void load_keys(const backward_params *params, storage *shared, const task *t, u32 nth) {
  mbarrier *full = &shared->key_ring[0].full;
  ring_wait_free(shared->key_ring, nth_use(nth, 1));
  shared->tasks[nth % 2] = *t;
  if (t->head < 0) {
    barrier_arrive(full);
    return;
  }
  barrier_expect(full, 2 * sizeof shared->k);
  int batch = PACKED ? t->keys.first : t->batch;
  load_tile(shared->k, TILE_KEYS, &params->k, full, batch, t->head, t->key);
  load_tile(shared->v, TILE_KEYS, &params->v, full, batch, t->head, t->key);
}

DEVICE void load(const backward_params *params, storage *shared) {
  u32 tasks = 0, steps = 0;
  task t = {0, 0, 0, 0, {0, 0}, {0, 0}, {0, 0}, 0, 0};
  ROLLED for (int item; (item = draw_item(params)) < params->schedule.items;) {
    if (!locate(params, item, &t)) continue;

    /* The first queries can come while the previous task still has the keys. */
    int step = skip_hidden(params, &t, t.steps.first);
    if (step < t.steps.end) load_queries(params, shared, &t, step, steps++);
    load_keys(params, shared, &t, tasks++);
    ROLLED while ((step = skip_hidden(params, &t, step + 1)) < t.steps.end)
        load_queries(params, shared, &t, step, steps++);
  }
  t.head = -1;
  load_keys(params, shared, &t, tasks);
}

/* Adds one consumer's pieces of grad_q to the sums in global memory. */
DEVICE void add_sums(const backward_params *params, storage *shared, int consumer) {
  stage_barriers *ring = shared->sum_ring[consumer];
  u32 added = 0;
  ROLLED for (u32 tasks = 0;; tasks++) {
    ring_wait(shared->key_ring, nth_use(tasks, 1));
    task t = shared->tasks[tasks % 2];
    barrier_arrive(&shared->key_ring[0].empty);
    if (t.head < 0) return;
    ROLLED for (int step = t.steps.first; step < t.steps.end; step++) {
      i64 entry = step_entry(params, &t, step) * CONSUMERS + consumer;
      bool follows = follows_another(&t, step);
      await_turn(params, &t, entry, follows);
      if (step_notes(params, &t, step) & ATTENTION_SOME_SEEN) {
        ring_wait(ring, nth_use(added++, 1));
        if (CLEARS || follows)
          bulk_add(params->sums + entry * OWN_FLOATS, shared->sums[consumer], sizeof shared->sums[0]);
        else
          bulk_store(params->sums + entry * OWN_FLOATS, shared->sums[consumer], sizeof shared->sums[0]);
        tma_store_commit();
        tma_store_wait(0);
        barrier_arrive(&ring[0].empty);
        if (ORDERED) tma_store_finish();
      }
      pass_turn(params, &t, entry, follows);
    }
  }
}

#endif
