/* Sums over the rows that an array names. A warp takes a task, and a lane VECTOR neighbouring columns at a time. A task
 * is a strip of one token's result or, ALONG_ROWS, the sum of one whole row.
 *
 * What is to be skipped is loaded from the start of x and dropped, so that IN_FLIGHT loads go out with no branch
 * between them. The launcher gives an empty x no terms. */
#include "ops/moe_combine/params.cuh"
#include "ptx/element.cuh"
#include "ptx/reduce.cuh"

enum { WARPS = THREADS / WARP, STRIP = WARP * VECTOR, IN_FLIGHT = 4 };

DEVICE i64 lane_column(void) { return thread_index() % WARP * VECTOR; }

DEVICE void add_terms(float *sums, const combine_params *p, const i64 *rows, const i64 *columns) {
  float values[IN_FLIGHT][VECTOR];
  bool counts[IN_FLIGHT];
  UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
    counts[i] = rows[i] >= 0 && rows[i] < p->row_count && columns[i] < p->columns;
    i64 at = counts[i] ? rows[i] * p->pitch + columns[i] * (VECTOR > 1 ? 1 : p->step) : 0;
    if (VECTOR > 1)
      load_floats(values[i], p->x, DTYPE, at, VECTOR);
    else
      values[i][0] = load_float(p->x, DTYPE, at);
  }
  UNROLL for (int i = 0; i < IN_FLIGHT * VECTOR; i++) sums[i % VECTOR] +=
      counts[i / VECTOR] ? values[i / VECTOR][i % VECTOR] : 0;
}

DEVICE void combine_strip(const combine_params *p, i64 token, i64 column) {
  const int *named = (const int *)p->rows.data;
  i64 start = strided_offset(&p->rows.starts, token), rows[IN_FLIGHT], columns[IN_FLIGHT];
  float sums[VECTOR] = {0};
  ROLLED for (i64 k = 0; k < p->top_k; k += IN_FLIGHT) {
    UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
      rows[i] = k + i < p->top_k ? named[start + (k + i) * p->rows.step] : -1;
      columns[i] = column;
    }
    add_terms(sums, p, rows, columns);
  }
  i64 to = strided_offset(&p->out.starts, token) + column * p->out.step;
  if (column >= p->columns) return;
  if (VECTOR > 1)
    store_floats(p->out.data, OUT_DTYPE, to, sums, VECTOR);
  else
    store_float(p->out.data, OUT_DTYPE, to, sums[0]);
}

DEVICE void sum_row(const combine_params *p, i64 index) {
  i64 row = p->rows.data ? ((const int *)p->rows.data)[strided_offset(&p->rows.starts, index)] : index;
  i64 rows[IN_FLIGHT], columns[IN_FLIGHT];
  float sums[VECTOR] = {0}, total = 0;
  ROLLED for (i64 first = 0; first < p->columns && p->row_count; first += IN_FLIGHT * STRIP) {
    UNROLL for (int i = 0; i < IN_FLIGHT; i++) rows[i] = row, columns[i] = first + i * STRIP + lane_column();
    add_terms(sums, p, rows, columns);
  }
  UNROLL for (int i = 0; i < VECTOR; i++) total += sums[i];
  total = lanes_sum(total, WARP);
  if (thread_index() % WARP == 0) store_float(p->out.data, OUT_DTYPE, strided_offset(&p->out.starts, index), total);
}

KERNEL(moe_sums, combine_params) {
  await_previous_kernel();
  i64 first = (i64)block_index() * WARPS + thread_index() / WARP;
  ROLLED for (i64 task = first; task < params.tasks; task += (i64)block_count() * WARPS) {
    if (ALONG_ROWS)
      sum_row(&params, task);
    else
      combine_strip(&params, task / params.strips, task % params.strips * STRIP + lane_column());
  }
}
