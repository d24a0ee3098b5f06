/* out = activation(x) * up. */
#include "ops/activation.cuh"
#include "ops/rows/walk.cuh"

enum { X, UP, OUT };

KERNEL(activation_forward, row_params) {
  row_walk walk = {0};
  start_walk(&walk, &params);
  FOR_ROWS(&walk) {
    WRITE_PIECES(&walk, v) {
      float x[VECTOR], up[VECTOR];
      get(&walk, X, v, x);
      get(&walk, UP, v, up);
      FOR_ELEMENTS(i, v) {
        x[i] = PRECISE ? activate(ACTIVATION, x[i]) : fast_activate(ACTIVATION, x[i]);
        if (PRESENT(UP)) x[i] *= up[i];
      }
      put(&walk, OUT, v, x);
    }
  }
}
