/* The weighted sum of each token's rows. A warp takes a strip of one token's result, and a lane VECTOR neighbouring
 * columns. A row that is to be skipped is loaded from the first and dropped, so that IN_FLIGHT loads go out with no
 * branch between them. The launcher gives an empty x no terms. */
#include "ops/moe_combine/params.cuh"
#include "ptx/element.cuh"

enum { WARPS = THREADS / WARP, IN_FLIGHT = 4 };

/* Adds the terms from number `first` on. */
DEVICE void add_terms(float *sums, const combine_params *p, const int *rows, i64 first, i64 column) {
  float values[IN_FLIGHT][VECTOR], weights[IN_FLIGHT];
  bool counts[IN_FLIGHT];
  UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
    i64 row = first + i < p->top_k ? rows[(first + i) * p->rows.step] : -1;
    counts[i] = row >= 0 && row < p->row_count;
    if (!counts[i]) row = 0;
    weights[i] = WEIGHTED ? p->weights[row * p->weight_step] : 1;
    if (VECTOR > 1)
      load_floats(values[i], p->x, DTYPE, row * p->pitch + column, VECTOR);
    else
      values[i][0] = load_float(p->x, DTYPE, row * p->pitch + column * p->step);
  }
  UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
    UNROLL for (int j = 0; j < VECTOR; j++) sums[j] = counts[i] ? fmaf(weights[i], values[i][j], sums[j]) : sums[j];
  }
}

KERNEL(moe_combine, combine_params) {
  await_previous_kernel();
  i64 first = (i64)block_index() * WARPS + thread_index() / WARP;
  ROLLED for (i64 task = first; task < params.tokens * params.strips; task += (i64)block_count() * WARPS) {
    i64 token = task / params.strips, column = (task % params.strips * WARP + thread_index() % WARP) * VECTOR;
    if (column >= params.columns) continue;
    const int *rows = (const int *)params.rows.data + strided_offset(&params.rows.starts, token);
    float sums[VECTOR] = {0};
    ROLLED for (i64 k = 0; k < params.top_k; k += IN_FLIGHT) add_terms(sums, &params, rows, k, column);
    i64 to = strided_offset(&params.out.starts, token) + column * params.out.step;
    if (VECTOR > 1)
      store_floats(params.out.data, OUT_DTYPE, to, sums, VECTOR);
    else
      store_float(params.out.data, OUT_DTYPE, to, sums[0]);
  }
}
