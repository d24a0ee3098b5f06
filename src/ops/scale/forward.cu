/* out = x * (factor / divisor). */
#include "ops/rows/walk.cuh"
#include "ops/scale/params.cuh"

enum { X, FACTOR, DIVISOR, OUT };

KERNEL(scale_forward, scale_params) {
  row_walk walk = {0};
  start_walk(&walk, &params.rows);
  FOR_ROWS(&walk) {
    float factor = params.factor ? *params.factor : 1, divisor = params.divisor ? *params.divisor : 1, x[VECTOR];
    float quotient = divisor == 0 ? 0 : factor / divisor;
    WRITE_PIECES(&walk, v) {
      get(&walk, X, v, x);
      FOR_ELEMENTS(i, v) x[i] *= quotient;
      put(&walk, OUT, v, x);
    }
  }
}
