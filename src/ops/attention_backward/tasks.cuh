/* The tasks of the kernels on tensor cores, and the order in which they add to the sums of grad_q. Plain C. */
#ifndef KILN_OPS_ATTENTION_BACKWARD_TASKS_CUH
#define KILN_OPS_ATTENTION_BACKWARD_TASKS_CUH

#include "ops/attention/tiled.cuh"
#include "ops/attention_backward/params.cuh"
#include "ptx/atomic.cuh"

enum { MASKED = KEY_MASK || SCORE_MASK };

/* One tile of keys of one key head.
 * Its steps are the tiles of queries that can see it, last first, and within each the GROUP query heads. */
typedef struct {
  int batch, head, key, nth; /* `nth` counts tiles of keys from the sequence's start */
  range queries, keys;       /* the sequence's tokens */
  range steps;
  int first_slot;  /* of the sequence's queries */
  int shared_step; /* from here on, the previous tile of keys has the same steps */
} task;

DEVICE int step_tile(int step) { return (int)((u32)step / GROUP); }
DEVICE int step_head(const task *t, int step) { return t->head * GROUP + (int)((u32)step % GROUP); }
DEVICE int step_query(const task *t, int step) { return length_of(t->queries) - (step_tile(step) + 1) * TILE_QUERIES; }

/* The step's entry in scratch memory. */
DEVICE i64 step_entry(const backward_params *params, const task *t, int step) {
  return (t->batch * params->problem.heads + step_head(t, step)) * params->query_slots + t->first_slot +
         step_tile(step);
}

DEVICE int step_notes(const backward_params *params, const task *t, int step) {
  if (!MASKED) return ATTENTION_SOME_SEEN;
  int key_tile = (int)((u32)(length_of(t->keys) - t->key) / TILE_KEYS) - 1;
  return survey_notes(&params->survey, t->batch, step_head(t, step), step_tile(step), key_tile);
}

/* The first step from this one on that the masks leave something of. */
DEVICE int skip_hidden(const backward_params *params, const task *t, int step) {
  ROLLED while (MASKED && step < t->steps.end && !(step_notes(params, t, step) & ATTENTION_SOME_SEEN)) step++;
  return step;
}

/* It gives false for an empty slot. */
DEVICE bool locate(const backward_params *params, int item, task *t) {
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

/* Every item is drawn by ticket, so a task only ever waits for tasks that are already running. */
DEVICE int draw_item(const backward_params *params) { return (int)atomic_add_u32(params->schedule.tickets, 1); }

/* Whether an earlier tile of keys has the step too. Without CLEARS, the first stores its sums, and the others add. */
DEVICE bool follows_another(const task *t, int step) { return step >= t->shared_step; }

/* With ORDERED they do so in their order, and pass the turn on even at a step that is hidden. */
DEVICE void await_turn(const backward_params *params, const task *t, i64 counter, bool follows) {
  ROLLED while (ORDERED && follows && load_acquire(params->turns + counter) < (u32)t->nth) {}
}

DEVICE void pass_turn(const backward_params *params, const task *t, i64 counter, bool follows) {
  if (ORDERED) add_release(params->turns + counter, follows ? 1 : t->nth + 1);
}

#endif
