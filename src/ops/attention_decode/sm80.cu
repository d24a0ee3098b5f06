/* Attention for a few queries against one chunk of a cache, on mma.sync, at the speed of memory.
 *
 * Tiles of keys and of values take turns in a ring of STAGES, which every thread helps to load. Each of four warps has
 * 16 rows. Where there are fewer than 64 rows, warps divide each tile's keys among them, and merge at the end.
 * A cache that is not ALIGNED is read a value at a time. */
#include "ops/attention/ampere.cuh"
#include "ops/attention_decode/rows.cuh"

enum { ROW_WARPS = ROWS / WARP_ROWS, KEY_WARPS = WARPS / ROW_WARPS, WARP_KEYS = TILE_KEYS / KEY_WARPS };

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

/* Unused slots may hold anything, and a weight of 0 would not cancel a NaN, so they are not read. */
DEVICE void load_key(const attention_problem *p, const task *t, const attention_tensor *cache, u8 *tile, int first,
                     int pass) {
  int slot = first + pass * PASS_ROWS + copied_row();
  i64 page = t->batch;
  bool present = slot >= t->chunks.seen.first && slot < t->chunks.seen.end && find_page(p, &page, &slot);
  i64 offset = present ? offset_of(cache, page, slot, t->head) : 0;
  if (ALIGNED) load_row(tile, TILE_KEYS, pass, (const u16 *)cache->data + offset + copied_channel(), present);
  UNROLL for (int box = 0; box < BOXES && !ALIGNED; box++) {
    float values[8];
    load_channels(values, cache, DTYPE, offset, box * BOX_CHANNELS + copied_channel(), present ? HEAD_SIZE : 0);
    store_floats(copied_piece(tile, TILE_KEYS, pass, box), DTYPE, 0, values, 8);
  }
}

/* The ring's even tiles are keys, and its odd ones their values. */
DEVICE void load_nth(const attention_problem *p, storage *shared, const task *t, u32 nth) {
  const attention_tensor *cache = nth % 2 ? &p->v : &p->k;
  u8 *tile = shared->tiles.ring[nth % STAGES];
  int first = t->keys.first + (int)(nth / 2) * TILE_KEYS, passes = TILE_KEYS / PASS_ROWS;
  if (first < t->keys.end) {
    UNROLL for (int pass = 0; pass < passes && ALIGNED; pass++) load_key(p, t, cache, tile, first, pass);
    ROLLED for (int pass = 0; pass < passes && !ALIGNED; pass++) load_key(p, t, cache, tile, first, pass);
  }
  copy_commit();
}

/* Waits for a tile, refills the stage of the one before, and gives the warp's keys in it. */
DEVICE tile_rows take_nth(const attention_problem *p, storage *shared, const task *t, u32 nth, int first_key) {
  copy_wait(STAGES - 2);
  block_sync();
  load_nth(p, shared, t, nth + STAGES - 1);
  return rows_of(shared->tiles.ring[nth % STAGES], TILE_KEYS, first_key);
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
  await_previous_kernel();
  if (!find_keys(&params, &t)) return;
  ROLLED for (u32 nth = 0; nth < STAGES - 1; nth++) load_nth(p, shared, &t, nth);
  load_queries(p, shared->tiles.q, &t);

  int warp = warp_index(), strip = warp % ROW_WARPS * WARP_ROWS, own_key = warp / ROW_WARPS * WARP_KEYS;
  range seen[2];
  find_seen(p, t.chunks.seen, t.row + strip + lane_row(), seen);
  float mixed[MIXED] = {0};
  softmax state = softmax_start();
  u32 nth = 0;
  ROLLED for (int key = t.keys.first; key < t.keys.end; key += TILE_KEYS) {
    float scores[WARP_KEYS / 2];
    u32 weights[WARP_KEYS / 4];
    form_scores(1, WARP_KEYS, scores, rows_of(shared->tiles.q, ROWS, strip), take_nth(p, shared, &t, nth++, own_key));
    prepare_scores(p, seen, key + own_key, WARP_KEYS, scores);
    softmax_weigh(p, &state, scores, WARP_KEYS / 2);
    scale_rows(mixed, MIXED, state.fade);
    pack_sums(weights, scores, WARP_KEYS / 2, DTYPE);
    mix(1, WARP_KEYS, HEAD, mixed, weights, take_nth(p, shared, &t, nth++, own_key), 0);
  }
  if (KEY_WARPS == 1 || merge_warps(&shared->handed, &state, mixed))
    store_results(&params, &t, t.row + strip + lane_row(), &state, mixed);
}
