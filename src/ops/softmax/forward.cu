/* Softmax. One pass finds the peak and the sum of exponentials together, so the team meets only once. */
#include "ops/rows/walk.cuh"

enum { X, OUT };

KERNEL(softmax_forward, row_params) {
  row_walk walk = {0};
  start_walk(&walk, &params);
  FOR_ROWS(&walk) {
    float totals[2] = {lowest_peak(), 0}, x[VECTOR];
    FOR_PIECES(&walk, v) {
      get(&walk, X, v, x);
      add_exponentials(totals, x, piece_length(v));
    }
    row_sum_exponentials(&walk, totals, 2);
    float scale = PRECISE ? 1 / totals[1] : fast_reciprocal(totals[1]);
    WRITE_PIECES(&walk, v) {
      get(&walk, X, v, x);
      FOR_ELEMENTS(i, v) x[i] = exponential(x[i] - totals[0]) * scale;
      put(&walk, OUT, v, x);
    }
  }
}
