/* Sums a band of rows over a strip of columns in each block. A lane has VECTOR neighbouring columns, the warps take the
 * rows in turn, and their sums meet in shared memory. With more than one column to a lane, rows are evenly spaced. */
#include "ops/column_sum/params.cuh"
#include "ptx/element.cuh"

enum { WARPS = THREADS / WARP, STRIP = WARP * VECTOR, IN_FLIGHT = 4 };

typedef struct {
  float sums[WARPS][STRIP];
} shared_state;

DEVICE void read(float *values, const strided_rows *x, i64 row, i64 column) {
  if (VECTOR > 1)
    load_floats(values, x->data, X_DTYPE, row * x->starts.strides[0] + column, VECTOR);
  else
    values[0] = load_float(x->data, X_DTYPE, strided_offset(&x->starts, row) + column * x->step);
}

/* Adds `count` of a warp's rows, all loaded before the first is used. */
DEVICE void add_rows(float *sums, const strided_rows *x, i64 row, i64 column, int count) {
  float values[IN_FLIGHT][VECTOR];
  UNROLL for (int i = 0; i < count; i++) read(values[i], x, row + i * WARPS, column);
  UNROLL for (int i = 0; i < count * VECTOR; i++) sums[i % VECTOR] += values[i / VECTOR][i % VECTOR];
}

KERNEL(column_sum, column_sum_params) {
  shared_state *shared = (shared_state *)shared_memory();
  int thread = thread_index(), warp = thread / WARP, own = thread % WARP * VECTOR;
  await_previous_kernel();
  for (i64 task = block_index(); task < params.strips * params.bands; task += block_count()) {
    i64 band = task / params.strips, first = task % params.strips * STRIP;
    i64 row = params.rows * band / params.bands + warp;
    i64 end = first + own < params.columns ? params.rows * (band + 1) / params.bands : 0;
    float sums[VECTOR] = {0};
    ROLLED for (; row + (IN_FLIGHT - 1) * WARPS < end; row += IN_FLIGHT * WARPS)
        add_rows(sums, &params.x, row, first + own, IN_FLIGHT);
    ROLLED for (; row < end; row += WARPS) add_rows(sums, &params.x, row, first + own, 1);

    UNROLL for (int i = 0; i < VECTOR; i++) shared->sums[warp][own + i] = sums[i];
    block_sync();
    if (thread < STRIP && first + thread < params.columns) {
      float total = 0;
      UNROLL for (int i = 0; i < WARPS; i++) total += shared->sums[i][thread];
      store_float(params.out.data, OUT_DTYPE,
                  strided_offset(&params.out.starts, band) + (first + thread) * params.out.step, total);
    }
    block_sync();
  }
}
