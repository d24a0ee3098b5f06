/* What the forward kernels on tensor cores share: their tasks, the tiles of keys that a task visits, and masks.
 * A warp works on strips of 16 queries, which are counted from the start of the task's tile. Plain C. */
#ifndef KILN_OPS_ATTENTION_FORWARD_CUH
#define KILN_OPS_ATTENTION_FORWARD_CUH

#include "ops/attention/tiled.cuh"

enum {
  SCORES = TILE_KEYS / 2, /* for each thread and strip */
  MIXED = HEAD / 2,
  MASK_WORDS = (TILE_KEYS + WARP - 1) / WARP,
  MASKED = KEY_MASK || SCORE_MASK
};

/* ---- Tasks ---- */

/* One tile of queries. */
typedef struct {
  int batch, head, query;
  int position; /* the key that its first query is level with */
  int start;    /* of a packed sequence's queries */
} task;

/* BY_SEQUENCE, packed sequences are dealt as the batches of a padded call would be. That needs no search, has empty
 * slots only for padding, and leaves out the tokens of no sequence. */
DEVICE tile_place place_in_sequence(const attention_problem *p, work_item work) {
  int span = (int)((u32)work.head / (u32)p->heads) + 1;
  tile_place place = {span_tokens(&p->query_offsets, p->spans, span, p->queries),
                      span_tokens(&p->key_offsets, p->spans, span, p->keys), span, work.tile};
  return place;
}

DEVICE task task_at(const attention_params *params, int item, tile_place *place) {
  const attention_problem *p = &params->problem;
  work_item work = item_at(&params->schedule, item);
  *place =
      BY_SEQUENCE ? place_in_sequence(p, work) : place_tile(p, PACKED ? p->spans : 0, false, TILE_QUERIES, work.tile);
  int before_end = (place->nth + 1) * TILE_QUERIES;
  task t = {BY_SEQUENCE ? 0 : (int)((u32)work.head / (u32)p->heads), (int)((u32)work.head % (u32)p->heads),
            length_of(place->own) - before_end, length_of(place->other) - before_end, place->own.first};
  return t;
}

DEVICE bool is_empty(const task *t) { return PACKED && t->query <= -TILE_QUERIES; }
DEVICE int key_head_of(const attention_problem *p, const task *t) { return (int)((u32)t->head / (u32)p->group); }

/* A task's way through the tiles of keys, last first. */
typedef struct {
  range tiles; /* that are left */
  int notes;   /* of the first of them */
  int keys, query_tile;
} key_walk;

/* A step is the first key of its tile, times 8, plus these flags. */
enum { LAST = 1, ALTERED = ATTENTION_SOME_ALTERED, AT_AN_EDGE = 4 /* of the window, or of the sequence */ };

DEVICE int step_of(int key, int flags) { return key * 8 + flags; }
DEVICE int key_of(int step) { return step >> 3; }

/* Moves tiles->first to the next tile that the masks leave something of, and gives its notes. */
DEVICE int skip_hidden(const attention_survey *survey, const task *t, int query_tile, range *tiles) {
  ROLLED for (; MASKED && tiles->first < tiles->end; tiles->first++) {
    int notes = survey_notes(survey, t->batch, t->head, query_tile, tiles->first);
    if (notes & ATTENTION_SOME_SEEN) return notes;
  }
  return 0;
}

DEVICE key_walk start_walk(const attention_params *params, const task *t, const tile_place *place) {
  int keys = length_of(place->other);
  range seen = keys_seen(&params->problem, t->position, TILE_QUERIES, keys);
  key_walk walk = {tiles_over(seen, keys, TILE_KEYS), 0, keys, place->nth};
  walk.notes = skip_hidden(&params->survey, t, walk.query_tile, &walk.tiles);
  return walk;
}

/* Gives the next tile's flags and its first key. A task that sees nothing still has one, before the sequence. */
DEVICE int walk_on(const attention_params *params, const task *t, key_walk *walk, int *key) {
  const attention_problem *p = &params->problem;
  range *tiles = &walk->tiles;
  *key = tiles->first < tiles->end ? walk->keys - (tiles->first + 1) * TILE_KEYS : -TILE_KEYS;
  range common = {max_int(t->position + TILE_QUERIES - 1 - p->left, 0), t->position + p->right + 1};
  bool inside = *key + TILE_KEYS <= common.end && *key >= common.first;
  int flags = (walk->notes & ALTERED) | (inside ? 0 : AT_AN_EDGE);
  tiles->first++;
  walk->notes = skip_hidden(&params->survey, t, walk->query_tile, tiles);
  return tiles->first < tiles->end ? flags : flags | LAST;
}

/* ---- Masks ---- */

/* Most steps need neither the score mask nor the window. */
enum { HIDES = AT_AN_EDGE | (SCORE_MASK ? ALTERED : 0) };

/* A lane fetches one of the key mask's flags in every 32. It does so early, so that the product hides the wait. */
DEVICE void fetch_key_mask(const attention_problem *p, const task *t, int step, u32 shown[MASK_WORDS]) {
  UNROLL for (int word = 0; word < MASK_WORDS && KEY_MASK; word++) {
    int key = clamp_int(key_of(step) + word * WARP + thread_index() % WARP, 0, p->keys - 1);
    shown[word] = key_shown(p, t->batch, key);
  }
}

DEVICE void apply_key_mask(const u32 shown[MASK_WORDS], float *scores) {
  u32 hidden[MASK_WORDS], any = 0;
  UNROLL for (int word = 0; word < MASK_WORDS; word++) any |= hidden[word] = warp_ballot(!shown[word]);
  if (!any) return;
  UNROLL for (int i = 0; i < SCORES; i++) {
    if (hidden[sum_column(i) / WARP] >> lane_column() & 1U << sum_column(i) % WARP) scores[i] = -infinity();
  }
}

/* Of the strip that starts at `first_query`, in the tile that starts at `key`. */
DEVICE void apply_score_mask(const attention_problem *p, const task *t, int first_query, int key, float *scores) {
  const attention_tensor *mask = &p->score_mask;
  int query = first_query + lane_row();
  i64 rows[2] = {offset_of(mask, t->batch, max_int(query, 0), t->head),
                 offset_of(mask, t->batch, max_int(query + 8, 0), t->head)};
  add_biases(p, SCORE_MASK, scores, SCORES, rows, mask->channel, key);
}

/* `level` is the tile's column that the strip's first query is level with. */
DEVICE void apply_window(const attention_problem *p, int level, int key, float *scores) {
  int own = level + lane_row();
  if (level + p->right + 1 < TILE_KEYS) hide_from(scores, SCORES, own + p->right + 1, own + p->right + 9);
  if (max_int(level + WARP_ROWS - 1 - p->left, -key) > 0)
    hide_before(scores, SCORES, max_int(own - p->left, -key), max_int(own + 8 - p->left, -key));
}

/* ---- Results ---- */

/* Follows softmax_finish(). */
DEVICE void store_log_sums(const attention_problem *p, task t, int strip, const softmax *state) {
  int half = thread_index() % 2, query = t.query + strip * WARP_ROWS + lane_row() + 8 * half;
  float lse = softmax_log_sum(state, half);
  if (thread_index() % 4 < 2 && query >= 0)
    store_float(p->lse.data, F32, offset_of(&p->lse, t.batch, t.start + query, t.head), lse);
}

DEVICE destination results_of(const attention_problem *p, task t, int strip) {
  int query = t.query + strip * WARP_ROWS;
  destination to = {&p->out, offset_of(&p->out, t.batch, t.start + query, t.head), -query, p->head_size};
  return to;
}

#endif
