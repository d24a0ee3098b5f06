/* The gradient of softmax: grad_x = out * (grad_out - sum(out * grad_out)). */
#include "ops/rows/walk.cuh"

enum { OUT, GRAD_OUT, GRAD_X };

KERNEL(softmax_backward, row_params) {
  row_walk walk = {0};
  start_walk(&walk, &params);
  FOR_ROWS(&walk) {
    float dot = 0, out[VECTOR], grad[VECTOR];
    FOR_PIECES(&walk, v) {
      get(&walk, OUT, v, out);
      get(&walk, GRAD_OUT, v, grad);
      float part = 0;
      FOR_ELEMENTS(i, v) part += out[i] * grad[i];
      dot += part;
    }
    row_sum(&walk, &dot, 1);
    WRITE_PIECES(&walk, v) {
      get(&walk, OUT, v, out);
      get(&walk, GRAD_OUT, v, grad);
      FOR_ELEMENTS(i, v) grad[i] = out[i] * (grad[i] - dot);
      put(&walk, GRAD_X, v, grad);
    }
  }
}
