/* A stable counting sort, with a bucket for each expert and a last one for skipped pairs. A block takes a chunk of the
 * pairs, and each of its warps a run of that, 32 at a time. A warp has counts of its own, so there are no atomics.
 *
 * A first launch only counts each chunk. The second, which PLACES, turns the counts into each warp's first row in each
 * bucket, and walks its pairs again. One chunk needs no first launch. */
#include "ops/moe_sort/scan.cuh"

enum { WARPS = THREADS / WARP, IN_FLIGHT = 32 };

typedef struct {
  u32 of_warp[WARPS][BUCKETS]; /* counts, and then next rows */
  u32 of_all[BUCKETS];         /* counts, and then offsets */
} shared_state;
STATIC_ASSERT(sizeof(shared_state) <= SHARED_BYTES, "the launcher counts shared memory");

/* The lanes, among the active ones, that have the same bucket as this one. */
DEVICE u32 peers_of(int bucket, bool active, int last_bucket) {
  u32 peers = warp_ballot(active);
  for (int bit = 1; bit <= last_bucket; bit *= 2) {
    u32 set = warp_ballot((bucket & bit) != 0);
    peers &= bucket & bit ? set : ~set;
  }
  return peers;
}

DEVICE void place_pair(const sort_params *p, int pair, int row, bool kept) {
  float weight = load_float(p->weights.data, WEIGHT_DTYPE, place(&p->weights, pair));
  ((int *)p->rows.data)[place(&p->rows, pair)] = kept ? row : -1;
  ((int *)p->tokens.data)[place(&p->tokens, row)] = kept ? pair / p->top_k : -1;
  ((float *)p->sorted_weights.data)[place(&p->sorted_weights, row)] = kept ? weight : 0;
}

/* Adds the warp's pairs to its counts, which when `placing` are their rows. */
DEVICE void walk_pairs(const sort_params *p, u32 *counts, bool placing) {
  int lane = thread_index() % WARP, start = (block_index() * WARPS + thread_index() / WARP) * p->warp_pairs;
  int end = min_int(start + p->warp_pairs, p->pairs);
  ROLLED for (int pair = start + lane; pair - lane < end; pair += WARP) {
    i64 id = pair < end ? load_integer(p->ids.data, ID_DTYPE, place(&p->ids, pair)) : -1;
    int bucket = id >= 0 && id < p->experts ? (int)id : p->experts;
    u32 peers = peers_of(bucket, pair < end, p->experts);
    u32 row = counts[bucket] + count_ones(peers & ((1U << lane) - 1));
    warp_sync();
    if (peers >> lane == 1) counts[bucket] = row + 1;
    warp_sync();
    if (placing && pair < end) place_pair(p, pair, (int)row, bucket < p->experts);
  }
}

/* Leaves each warp with the count of a bucket's pairs that come before its own. */
DEVICE void count_bucket(const sort_params *p, shared_state *shared, int bucket) {
  u32 before = 0, after = 0;
  ROLLED for (int first = 0; PLACES && p->chunks > 1 && first < p->chunks; first += IN_FLIGHT) {
    UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
      int chunk = first + i;
      u32 count = chunk < p->chunks ? p->chunk_counts[chunk * (p->experts + 1) + bucket] : 0;
      before += chunk < block_index() ? count : 0;
      after += chunk > block_index() ? count : 0;
    }
  }
  UNROLL for (int warp = 0; warp < WARPS; warp++) {
    u32 count = shared->of_warp[warp][bucket];
    shared->of_warp[warp][bucket] = before;
    before += count;
  }
  if (PLACES)
    shared->of_all[bucket] = before + after;
  else
    p->chunk_counts[block_index() * (p->experts + 1) + bucket] = before;
}

KERNEL(moe_sort, sort_params) {
  shared_state *shared = (shared_state *)shared_memory();
  int thread = thread_index(), buckets = params.experts + 1;
  u32 *own = shared->of_warp[thread / WARP];
  for (int bucket = thread % WARP; bucket < buckets; bucket += WARP) own[bucket] = 0;
  warp_sync();
  await_previous_kernel();
  walk_pairs(&params, own, false);
  block_sync();
  for (int bucket = thread; bucket < buckets; bucket += THREADS) count_bucket(&params, shared, bucket);
  if (!PLACES) return;

  scan_counts(shared->of_all, buckets, block_index() == 0 ? &params.offsets : 0);
  for (int bucket = thread % WARP; bucket < buckets; bucket += WARP) own[bucket] += shared->of_all[bucket];
  warp_sync();
  walk_pairs(&params, own, true);
}
