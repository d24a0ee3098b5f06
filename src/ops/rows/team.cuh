/* Reductions across a team: TEAM threads, a power of two, that are part of a warp, part or all of a block, or all of
 * a cluster. Every member gets the result, and the order is fixed. The whole block takes part in each. */
#ifndef KILN_OPS_ROWS_TEAM_CUH
#define KILN_OPS_ROWS_TEAM_CUH

#include "ops/rows/params.cuh"
#include "ptx/cluster.cuh"
#include "ptx/element.cuh"
#include "ptx/reduce.cuh"

enum { BLOCK_TEAMS = TEAM < THREADS ? THREADS / TEAM : 1, TEAM_WARPS = (TEAM / CLUSTER + WARP - 1) / WARP };
STATIC_ASSERT(TEAM *BLOCK_TEAMS == THREADS * CLUSTER, "teams fill their blocks");

/* Reductions take turns at two sets of buffers: whoever starts on a set has seen everyone finish with the other. */
typedef struct {
  words4 of_warp[2][WARP], of_block[2][16];
  mbarrier arrived[2];
} exchange;
STATIC_ASSERT(sizeof(exchange) <= EXCHANGE_BYTES, "shared memory");

/* Results in half precision have no use for the last bits. */
DEVICE float exponential(float x) { return PRECISE ? expf(x) : fast_exp2(LOG2_E * x); }

/* The peak of no values. Being finite, it lets a value of -inf count as 0 rather than as NaN. */
DEVICE float lowest_peak(void) { return -3.40282347e38F; }

/* Adds values to the sum of exp(value - peak), where totals[0] is the peak so far and totals[1] is that sum. */
DEVICE void add_exponentials(float *totals, const float *values, int count) {
  float peak = totals[0], sum = 0;
  UNROLL for (int i = 0; i < count; i++) peak = fmaxf(peak, values[i]);
  UNROLL for (int i = 0; i < count; i++) sum += exponential(values[i] - peak);
  totals[1] = totals[1] * exponential(totals[0] - peak) + sum;
  totals[0] = peak;
}

DEVICE void combine_lanes(float *totals, int count, bool peaked, int lanes) {
  if (peaked) {
    float peak = lanes_max(totals[0], lanes);
    totals[1] *= exponential(totals[0] - peak);
    totals[0] = peak;
  }
  UNROLL for (int i = peaked; i < count; i++) totals[i] = lanes_sum(totals[i], lanes);
}

DEVICE words4 words_of(const float *totals, int count) {
  words4 words = {{0}};
  UNROLL for (int i = 0; i < count; i++) words.word[i] = bits_from_float(totals[i]);
  return words;
}

DEVICE void combine_words(float *totals, int count, bool peaked, words4 words, int lanes) {
  UNROLL for (int i = 0; i < count; i++) totals[i] = float_from_bits(words.word[i]);
  combine_lanes(totals, count, peaked, lanes);
}

/* Every thread calls this before its first reduction, and as early as it can. */
DEVICE void team_start(void) {
  if (CLUSTER == 1) return;
  if (thread_index() < 2) {
    barrier_init(&((exchange *)shared_memory())->arrived[thread_index()], 1);
    barrier_init_fence();
  }
  cluster_arrive_relaxed();
}

DEVICE void combine_warps(float *totals, int count, bool peaked, u32 turn) {
  words4 *of_warp = ((exchange *)shared_memory())->of_warp[turn % 2];
  int thread = thread_index(), first_warp = thread / WARP / TEAM_WARPS * TEAM_WARPS;
  if (thread % WARP == 0) of_warp[thread / WARP] = words_of(totals, count);
  block_sync();
  combine_words(totals, count, peaked, of_warp[first_warp + thread % TEAM_WARPS], TEAM_WARPS);
}

/* Each block sends its totals to all, so none reads the memory of another, which may have exited. */
DEVICE void combine_blocks(float *totals, int count, bool peaked, u32 turn) {
  exchange *shared = (exchange *)shared_memory();
  words4 mine = words_of(totals, count), *of_block = shared->of_block[turn % 2];
  mbarrier *arrived = &shared->arrived[turn % 2];
  int thread = thread_index();
  if (turn == 0) cluster_wait();
  if (thread == 0) barrier_expect(arrived, CLUSTER * (int)sizeof(words4));
  if (thread < CLUSTER) cluster_send(of_block[cluster_rank()].word, thread, mine.word, arrived);
  barrier_wait(arrived, turn / 2 % 2);
  combine_words(totals, count, peaked, of_block[thread % CLUSTER], CLUSTER);
}

/* Sums up to four totals, or with `peaked`, treats the first two as add_exponentials() does. `turn` counts the block's
 * reductions from 0. */
DEVICE void team_reduce(float *totals, int count, bool peaked, u32 turn) {
  combine_lanes(totals, count, peaked, min_int(TEAM, WARP));
  if (TEAM > WARP) combine_warps(totals, count, peaked, turn);
  if (CLUSTER > 1) combine_blocks(totals, count, peaked, turn);
}

#endif
