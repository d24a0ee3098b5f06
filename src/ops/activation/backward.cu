/* grad_x = grad_out * up * activation'(x), and grad_up = grad_out * activation(x). */
#include "ops/activation.cuh"
#include "ops/rows/walk.cuh"

enum { X, UP, GRAD_OUT, GRAD_X, GRAD_UP };

KERNEL(activation_backward, row_params) {
  row_walk walk = {0};
  start_walk(&walk, &params);
  FOR_ROWS(&walk) {
    WRITE_PIECES(&walk, v) {
      float x[VECTOR], up[VECTOR], grad[VECTOR], grad_x[VECTOR];
      get(&walk, X, v, x);
      get(&walk, UP, v, up);
      get(&walk, GRAD_OUT, v, grad);
      FOR_ELEMENTS(i, v) {
        float slope = PRECISE ? activation_slope(ACTIVATION, x[i]) : fast_activation_slope(ACTIVATION, x[i]);
        grad_x[i] = (PRESENT(UP) ? grad[i] * up[i] : grad[i]) * slope;
        grad[i] *= PRECISE ? activate(ACTIVATION, x[i]) : fast_activate(ACTIVATION, x[i]);
      }
      put(&walk, GRAD_X, v, grad_x);
      put(&walk, GRAD_UP, v, grad);
    }
  }
}
