/* The shared memory of sm90.cu, its tasks, and the two kinds of thread that serve its consumers. */
#ifndef KILN_OPS_ATTENTION_BACKWARD_SM90_TASKS_CUH
#define KILN_OPS_ATTENTION_BACKWARD_SM90_TASKS_CUH

#include "ops/attention/hopper.cuh"
#include "ops/attention_backward/params.cuh"
#include "ptx/atomic.cuh"
#include "ptx/bulk.cuh"

enum {
  CONSUMERS = BACKWARD_CONSUMERS,
  MASKED = KEY_MASK || SCORE_MASK,
  OWN_PIECES = TILE_QUERIES / 64 * BOXES / CONSUMERS, /* of grad_q, each 64 queries by PIECE channels */
  OWN_FLOATS = OWN_PIECES * 64 * PIECE,
  SLOPE_STAGES = 2
};

/* One tile of keys of one key head. A negative head means that there are no more.
 * Its steps are the tiles of queries that can see it, last first, and within each the GROUP query heads. */
typedef struct {
  int batch, head, key, nth; /* `nth` counts tiles of keys from the sequence's start */
  range queries, keys;       /* the sequence's tokens */
  range steps;
  int first_slot;  /* of the sequence's queries */
  int shared_step; /* from here on, the previous tile of keys has the same steps */
} task;

typedef struct {
  u8 k[BOXES * TILE_KEYS * WIDTH], v[BOXES * TILE_KEYS * WIDTH];
  u8 q[STAGES][BOXES * TILE_QUERIES * WIDTH], grad_out[STAGES][BOXES * TILE_QUERIES * WIDTH];
  u8 slopes[SLOPE_STAGES][TILE_QUERIES / 64][CONSUMERS * 64 * WIDTH]; /* a row for each key */
  float sums[CONSUMERS][OWN_FLOATS];
  float statistics[STAGES][2 * TILE_QUERIES];
  stage_barriers key_ring[1], query_ring[STAGES], slope_ring[SLOPE_STAGES], sum_ring[CONSUMERS][1];
  task tasks[2]; /* each comes with its keys, and is read until its results have been stored */
} storage;
STATIC_ASSERT(sizeof(storage) <= SHARED_BYTES, "shared memory");

DEVICE int step_tile(int step) { return (int)((u32)step / GROUP); }
DEVICE int step_head(const task *t, int step) { return t->head * GROUP + (int)((u32)step % GROUP); }
DEVICE int step_query(const task *t, int step) { return length_of(t->queries) - (step_tile(step) + 1) * TILE_QUERIES; }

/* The step's entry in scratch memory. */
DEVICE i64 step_entry(const backward_sm90_params *params, const task *t, int step) {
  return (t->batch * params->problem.heads + step_head(t, step)) * params->query_slots + t->first_slot +
         step_tile(step);
}

DEVICE int step_notes(const backward_sm90_params *params, const task *t, int step) {
  if (!MASKED) return ATTENTION_SOME_SEEN;
  int key_tile = (int)((u32)(length_of(t->keys) - t->key) / TILE_KEYS) - 1;
  return survey_notes(&params->survey, t->batch, step_head(t, step), step_tile(step), key_tile);
}

/* The first step from this one on that the masks leave something of. */
DEVICE int skip_hidden(const backward_sm90_params *params, const task *t, int step) {
  ROLLED while (MASKED && step < t->steps.end && !(step_notes(params, t, step) & ATTENTION_SOME_SEEN)) step++;
  return step;
}

/* It gives false for an empty slot. */
DEVICE bool locate(const backward_sm90_params *params, int item, task *t) {
  const attention_problem *p = &params->problem;
  work_item work = item_at(&params->schedule, item);
  tile_place place = place_tile(p, PACKED ? p->spans : 0, true, TILE_KEYS, work.tile);
  int keys = length_of(place.own), queries = length_of(place.other);
  int before_end = ((keys + TILE_KEYS - 1) / TILE_KEYS - place.nth) * TILE_KEYS;
  if (before_end <= 0) return false;

  /* Offsets that fall could give an earlier tile's slot to another sequence, and this one would wait for it in vain. */
  if (PACKED && span_of_slot(&p->key_offsets, p->spans, p->keys, TILE_KEYS, work.tile - place.nth) != place.span)
    return false;

  range tiles = tiles_over(queries_seeing(p, queries - before_end, TILE_KEYS, queries), queries, TILE_QUERIES);
  range earlier = queries_seeing(p, queries - before_end - TILE_KEYS, TILE_KEYS, queries);
  bool shares = place.nth > 0 && length_of(earlier) > 0;
  task found = {(int)((u32)work.head / (u32)p->key_heads),
                (int)((u32)work.head % (u32)p->key_heads),
                keys - before_end,
                place.nth,
                place.other,
                place.own,
                {tiles.first * GROUP, tiles.end * GROUP},
                first_slot(place.other.first, place.span, TILE_QUERIES),
                (shares ? tiles_over(earlier, queries, TILE_QUERIES).first : tiles.end) * GROUP};
  *t = found;
  return true;
}

DEVICE void load_queries(const backward_sm90_params *params, storage *shared, const task *t, int step, u32 nth) {
  ring_position at = nth_use(nth, STAGES);
  mbarrier *full = ring_acquire(shared->query_ring, at, 2 * sizeof shared->q[0] + sizeof shared->statistics[0]);
  int batch = PACKED ? t->queries.first : t->batch, head = step_head(t, step), query = step_query(t, step);
  load_tile(shared->q[at.stage], TILE_QUERIES, &params->q, full, batch, head, query);
  load_tile(shared->grad_out[at.stage], TILE_QUERIES, &params->grad_out, full, batch, head, query);
  bulk_load(shared->statistics[at.stage], params->statistics + step_entry(params, t, step) * 2 * TILE_QUERIES,
            sizeof shared->statistics[0], full);
}

DEVICE void load_keys(const backward_sm90_params *params, storage *shared, const task *t, u32 nth) {
  mbarrier *full = &shared->key_ring[0].full;
  ring_wait_empty(shared->key_ring, nth_use(nth, 1));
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

/* Every item is drawn by ticket, so a task only ever waits for tasks that are already running. */
DEVICE void load(const backward_sm90_params *params, storage *shared) {
  u32 tasks = 0, steps = 0;
  task t = {0, 0, 0, 0, {0, 0}, {0, 0}, {0, 0}, 0, 0};
  ROLLED for (;;) {
    int item = (int)atomic_add_u32(params->schedule.tickets, 1);
    if (item >= params->schedule.items) break;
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

/* Adds one consumer's pieces of grad_q to the sums in global memory. With ORDERED, tiles of keys do so in their order,
 * and without CLEARS, the first of them stores instead. */
DEVICE void add_sums(const backward_sm90_params *params, storage *shared, int consumer) {
  stage_barriers *ring = shared->sum_ring[consumer];
  u32 added = 0;
  ROLLED for (u32 tasks = 0;; tasks++) {
    ring_wait(shared->key_ring, nth_use(tasks, 1));
    task t = shared->tasks[tasks % 2];
    barrier_arrive(&shared->key_ring[0].empty);
    if (t.head < 0) return;
    ROLLED for (int step = t.steps.first; step < t.steps.end; step++) {
      i64 entry = step_entry(params, &t, step) * CONSUMERS + consumer;
      bool follows = step >= t.shared_step;
      ROLLED while (ORDERED && follows && load_acquire(params->turns + entry) < (u32)t.nth) {}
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
      if (ORDERED) add_release(params->turns + entry, follows ? 1 : t.nth + 1);
    }
  }
}

#endif
