/* out = values[rows], a thread to a pair. */
#include "ops/moe_sort/scan.cuh"

KERNEL(moe_unsort, unsort_params) {
  await_previous_kernel();
  int pair = block_index() * THREADS + thread_index();
  if (pair >= params.pairs) return;
  int row = ((const int *)params.rows.data)[place(&params.rows, pair)];
  bool kept = row >= 0 && row < params.row_count;
  float value = kept ? ((const float *)params.values.data)[place(&params.values, row)] : 0;
  store_float(params.out.data, DTYPE, place(&params.out, pair), value);
}
