/* From products to weights, on sums in the register layout of ptx/tile.cuh, where a lane has two rows.
 *
 * With FOLDED, scores stay as raw products, and their scale is folded into the exponent. Otherwise they are scaled, and
 * with SOFTCAP capped, before they are masked. A "base" is what is taken from a score to keep its weight in range: a
 * score times p->gain if FOLDED, and otherwise just a score. */
#ifndef KILN_OPS_ATTENTION_SOFTMAX_CUH
#define KILN_OPS_ATTENTION_SOFTMAX_CUH

#include "ops/attention/sequence.cuh"
#include "ptx/reduce.cuh"
#include "ptx/tile.cuh"

/* tanh(scale * product / softcap). The hardware's own tanh has 11 bits, which a cap of 50 would make plain to see. */
DEVICE float squash(const attention_problem *p, float product) {
  return 1 - 2 * fast_reciprocal(fast_exp2(product * p->cap_gain) + 1);
}

DEVICE void scale_scores(const attention_problem *p, float *scores, int count) {
  UNROLL for (int i = 0; i < count && !FOLDED; i++) {
    scores[i] = SOFTCAP ? p->softcap * squash(p, scores[i]) : p->scale * scores[i];
  }
}

/* These hide each row's columns before, or from, a limit. */
DEVICE void hide_before(float *scores, int count, int first_row_limit, int second_row_limit) {
  int limit[2] = {first_row_limit - lane_column(), second_row_limit - lane_column()};
  UNROLL for (int i = 0; i < count; i++) scores[i] = sum_column(i) < limit[sum_half(i)] ? -infinity() : scores[i];
}

DEVICE void hide_from(float *scores, int count, int first_row_limit, int second_row_limit) {
  int limit[2] = {first_row_limit - lane_column(), second_row_limit - lane_column()};
  UNROLL for (int i = 0; i < count; i++) scores[i] = sum_column(i) < limit[sum_half(i)] ? scores[i] : -infinity();
}

DEVICE float weight_of(const attention_problem *p, float score, float base) {
  return fast_exp2(FOLDED ? score * p->gain - base : (score - base) * LOG2_E);
}

DEVICE float fade_of(float before, float base) { return fast_exp2((before - base) * (FOLDED ? 1 : LOG2_E)); }

typedef struct {
  float base[2];  /* of the largest score so far */
  float total[2]; /* of this lane's weights */
  float fade[2];  /* what the latest rise in the base multiplied earlier weights by */
} softmax;

DEVICE softmax softmax_start(void) {
  softmax state = {{-infinity(), -infinity()}, {0, 0}, {0, 0}};
  return state;
}

/* Replaces scores by their weights. Each row has two running maxima, so that they do not wait for each other. */
DEVICE void softmax_weigh(const attention_problem *p, softmax *state, float *scores, int count) {
  float peaks[4] = {scores[0], scores[1], scores[2], scores[3]}, base[2];
  UNROLL for (int i = 4; i < count; i++) peaks[i % 4] = fmaxf(peaks[i % 4], scores[i]);
  UNROLL for (int row = 0; row < 2; row++) {
    float peak = lanes_max(fmaxf(peaks[2 * row], peaks[2 * row + 1]), 4), before = state->base[row];
    state->base[row] = fmaxf(before, FOLDED ? peak * p->gain : peak);
    base[row] = state->base[row] == -infinity() ? 0 : state->base[row]; /* a row may have seen no key yet */
    state->fade[row] = fade_of(before, base[row]);
    state->total[row] *= state->fade[row];
  }
  UNROLL for (int i = 0; i < count; i++) {
    scores[i] = weight_of(p, scores[i], base[sum_half(i)]);
    state->total[sum_half(i)] += scores[i];
  }
}

/* Takes in the softmax of other keys. Each one's `fade` is left as what its mixed values must be multiplied by. */
DEVICE void softmax_merge(softmax *state, softmax *other) {
  UNROLL for (int row = 0; row < 2; row++) {
    float peak = fmaxf(state->base[row], other->base[row]), base = peak == -infinity() ? 0 : peak;
    state->fade[row] = fade_of(state->base[row], base);
    other->fade[row] = fade_of(other->base[row], base);
    state->total[row] = state->total[row] * state->fade[row] + other->total[row] * other->fade[row];
    state->base[row] = peak;
  }
}

DEVICE void scale_rows(float *sums, int count, const float factors[2]) {
  UNROLL for (int i = 0; i < count; i++) sums[i] *= factors[sum_half(i)];
}

/* Gives what each row's mixed values must be multiplied by. The four lanes of a row then all hold its total. */
DEVICE void softmax_finish(softmax *state, float factors[2]) {
  UNROLL for (int row = 0; row < 2; row++) {
    state->total[row] = lanes_sum(state->total[row], 4);
    factors[row] = state->total[row] == 0 ? 0 : fast_reciprocal(state->total[row]);
  }
}

/* A row's log-sum-exp, after softmax_finish(). */
DEVICE float softmax_log_sum(const softmax *state, int row) {
  float base = row ? state->base[1] : state->base[0], total = row ? state->total[1] : state->total[0];
  return base * (FOLDED ? 1 / LOG2_E : 1) + logf(total);
}

#endif
