/* The running softmax of attention, on scores in the register layout of ptx/tile.cuh. A lane has two rows. */
#ifndef KILN_OPS_ATTENTION_SOFTMAX_CUH
#define KILN_OPS_ATTENTION_SOFTMAX_CUH

#include "ptx/reduce.cuh"
#include "ptx/tile.cuh"

typedef struct {
  float peak[2];  /* the largest score so far */
  float total[2]; /* of this lane's weights, which are relative to the peak */
  float fade[2];  /* what the latest rise in the peak multiplied earlier weights by */
} softmax;

DEVICE softmax softmax_start(void) {
  softmax state = {{-infinity(), -infinity()}, {0, 0}, {0, 0}};
  return state;
}

/* Replaces scores by their weights, exp2(gain * (score - peak)). The gain is positive. */
DEVICE void softmax_weigh(softmax *state, float *scores, int count, float gain) {
  float peak[2] = {state->peak[0], state->peak[1]}, base[2];
  UNROLL for (int i = 0; i < count; i++) peak[sum_half(i)] = fmaxf(peak[sum_half(i)], scores[i]);
  UNROLL for (int row = 0; row < 2; row++) {
    peak[row] = lanes_max(peak[row], 4);
    base[row] = peak[row] == -infinity() ? 0 : peak[row] * gain; /* a row may have seen no key yet */
    state->fade[row] = fast_exp2(state->peak[row] * gain - base[row]);
    state->peak[row] = peak[row];
    state->total[row] *= state->fade[row];
  }
  UNROLL for (int i = 0; i < count; i++) {
    scores[i] = fast_exp2(scores[i] * gain - base[sum_half(i)]);
    state->total[sum_half(i)] += scores[i];
  }
}

DEVICE void scale_rows(float *sums, int count, const float factors[2]) {
  UNROLL for (int i = 0; i < count; i++) sums[i] *= factors[sum_half(i)];
}

/* Divides the mixed values by their weights' total, which the four lanes of a row then all hold. */
DEVICE void softmax_finish(softmax *state, float *mixed, int count) {
  float factors[2];
  UNROLL for (int row = 0; row < 2; row++) {
    state->total[row] = lanes_sum(state->total[row], 4);
    factors[row] = state->total[row] == 0 ? 0 : fast_reciprocal(state->total[row]);
  }
  scale_rows(mixed, count, factors);
}

/* After softmax_finish(): the natural logarithm of the sum of exp2(gain * score). */
DEVICE float softmax_log_sum(const softmax *state, int row, float gain) {
  return state->peak[row] * gain / LOG2_E + logf(state->total[row]);
}

#endif
