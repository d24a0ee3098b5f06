/* Attention for a few queries against one chunk of a cache, on mma.sync, at the speed of memory.
 *
 * Tiles of keys and of values take turns in a ring of STAGES, which every thread helps to load. Each of four warps has
 * 16 rows. Where there are fewer than 64 rows, warps divide each tile's keys among them, and merge at the end.
 * A cache that is not ALIGNED is read a value at a time. */
#include "ops/attention/ampere.cuh"
#include "ops/attention_decode/rows.cuh"

enum {
  ROW_WARPS = ROWS / WARP_ROWS,
  KEY_WARPS = WARPS / ROW_WARPS,
  WARP_KEYS = TILE_KEYS / KEY_WARPS,
  PASSES = TILE_KEYS / PASS_ROWS
};

/* What the warps with later keys hand to those with the first. */
typedef struct {
  float mixed[MIXED][THREADS - WARP];
  softmax state[THREADS - WARP];
} handed_sums;

typedef union {
  struct {
    u8 q[BOXES * ROWS * WIDTH];
    u8 ring[STAGES][BOXES * TILE_KEYS * WIDTH];
  } tiles;
  handed_sums handed;
} storage;
STATIC_ASSERT(sizeof(storage) <= SHARED_BYTES, "shared memory");

DEVICE int first_row(void) { return warp_index() % ROW_WARPS * WARP_ROWS; }
DEVICE int first_key(void) { return warp_index() / ROW_WARPS * WARP_KEYS; }

/* As load_row(), but a value at a time, and at once. */
DEVICE void gather_row(u8 *tile, int pass, const attention_tensor *cache, i64 offset, bool present) {
  const i64 step = DENSE ? 1 : cache->channel;
  const u16 *from = (const u16 *)cache->data + offset + copied_channel() * step;
  u32 words[BOXES][4] = {{0}};
  UNROLL for (int i = 0; i < 8 * BOXES; i++) {
    int channel = i / 8 * BOX_CHANNELS + i % 8;
    if (present && channel + copied_channel() < HEAD_SIZE)
      words[i / 8][i % 8 / 2] |= (u32)from[channel * step] << i % 2 * 16;
  }
  UNROLL for (int box = 0; box < BOXES; box++) store_words(copied_piece(tile, TILE_KEYS, pass, box), words[box], 4);
}

/* The next tile to load. The ring's even tiles are keys, and its odd ones their values. */
typedef struct {
  u32 nth;
  int key;           /* the thread's first */
  int pages[PASSES]; /* of its keys; they are fetched a tile ahead, which hides the wait */
} loader;

/* Unused slots may hold anything, and a weight of 0 would not cancel a NaN, so they get no page. */
DEVICE void fetch_pages(const attention_problem *p, const task *t, loader *l) {
  UNROLL for (int pass = 0; pass < PASSES; pass++) {
    int key = l->key + pass * PASS_ROWS;
    l->pages[pass] = key < t->chunks.seen.first ? -1 : cached_page(p, t, key);
  }
}

DEVICE void load_cached(const attention_problem *p, const task *t, const loader *l, const attention_tensor *cache,
                        u8 *tile) {
  UNROLL for (int pass = 0; pass < PASSES; pass++) {
    bool present = l->pages[pass] >= 0 && (!PAGED || l->pages[pass] < p->page_count);
    u32 slot = (u32)cached_slot(p, l->key + pass * PASS_ROWS);
    i64 offset = present ? offset_of(cache, l->pages[pass], slot, t->head) : 0;
    if (ALIGNED)
      load_row(tile, TILE_KEYS, pass, (const u16 *)cache->data + offset + copied_channel(), present);
    else
      gather_row(tile, pass, cache, offset, present);
  }
}

DEVICE void load_next(const attention_problem *p, storage *shared, const task *t, loader *l, bool values) {
  if (l->key - copied_row() < t->keys.end)
    load_cached(p, t, l, values ? &p->v : &p->k, shared->tiles.ring[l->nth % STAGES]);
  copy_commit();
  l->nth++;
  if (values) l->key += TILE_KEYS, fetch_pages(p, t, l);
}

/* Waits for the oldest tile, refills the stage of the one before, and gives the warp's keys in it. */
DEVICE tile_rows take_tile(const attention_problem *p, storage *shared, const task *t, loader *l, bool values) {
  copy_wait(STAGES - 2);
  block_sync();
  load_next(p, shared, t, l, (values + STAGES - 1) % 2);
  return rows_of(shared->tiles.ring[l->nth % STAGES], TILE_KEYS, first_key());
}

/* It gives false to the warps that have handed their sums on. */
DEVICE bool merge_warps(handed_sums *handed, softmax *state, float *mixed) {
  int other = thread_index() - ROW_WARPS * WARP;
  block_sync();
  if (other >= 0) {
    handed->state[other] = *state;
    UNROLL for (int i = 0; i < MIXED; i++) handed->mixed[i][other] = mixed[i];
  }
  block_sync();
  if (other >= 0) return false;
  ROLLED for (other = thread_index(); other < THREADS - ROW_WARPS * WARP; other += ROW_WARPS * WARP) {
    softmax theirs = handed->state[other];
    softmax_merge(state, &theirs);
    UNROLL for (int i = 0; i < MIXED; i++) {
      mixed[i] = mixed[i] * state->fade[sum_half(i)] + handed->mixed[i][other] * theirs.fade[sum_half(i)];
    }
  }
  return true;
}

KERNEL(attention_decode_sm80, decode_params) {
  const attention_problem *p = &params.problem;
  storage *shared = (storage *)shared_memory();
  task t = own_task(&params);
  await_previous_only();
  if (!find_keys(&params, &t)) return;
  loader l = {0, t.keys.first + copied_row(), {0}};
  fetch_pages(p, &t, &l);
  ROLLED while (l.nth < STAGES - 1) load_next(p, shared, &t, &l, l.nth % 2);
  load_queries(p, shared->tiles.q, &t);

  int row = t.row + first_row() + lane_row();
  range seen[2];
  find_seen(p, t.chunks.seen, row, seen);
  float mixed[MIXED] = {0};
  softmax state = softmax_start();
  ROLLED for (int key = t.keys.first; key < t.keys.end; key += TILE_KEYS) {
    float scores[WARP_KEYS / 2];
    u32 weights[WARP_KEYS / 4];
    form_scores(1, WARP_KEYS, scores, rows_of(shared->tiles.q, ROWS, first_row()), take_tile(p, shared, &t, &l, false));
    prepare_scores(p, seen, key + first_key(), WARP_KEYS, scores);
    softmax_weigh(p, &state, scores, WARP_KEYS / 2);
    scale_rows(mixed, MIXED, state.fade);
    pack_sums(weights, scores, WARP_KEYS / 2, DTYPE);
    mix(1, WARP_KEYS, HEAD, mixed, weights, take_tile(p, shared, &t, &l, true), 0);
  }
  admit_next_kernel();
  if (KEY_WARPS == 1 || merge_warps(&shared->handed, &state, mixed)) store_results(&params, &t, row, &state, mixed);
}
