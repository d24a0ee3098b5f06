/* Sums the rows' losses and weights in a fixed order; see total_params. */
#include "ops/cross_entropy/params.cuh"
#include "ptx/element.cuh"
#include "ptx/reduce.cuh"

enum { BATCH = 4, WARPS = THREADS / WARP };
STATIC_ASSERT(sizeof(float[2][WARPS]) <= SHARED_BYTES, "shared memory");

DEVICE float weight_of(const total_params *p, i64 target) {
  if (target == p->ignore_index) return 0;
  bool weighted = WEIGHT_DTYPE != ABSENT && target >= 0 && target < p->classes;
  return weighted ? load_float(p->weight, WEIGHT_DTYPE, target * p->weight_step) : 1;
}

DEVICE i64 offset_of(const strided *layout, i64 row) {
  return UNEVEN_ROWS ? strided_offset(layout, row) : row * layout->strides[0];
}

DEVICE void add_rows(const total_params *p, float *loss, float *weight) {
  i64 stride = (i64)block_count() * THREADS;
  for (i64 first = (i64)block_index() * THREADS + thread_index(); first < p->count; first += BATCH * stride) {
    float losses[BATCH];
    i64 targets[BATCH];
    UNROLL for (int i = 0; i < BATCH; i++) {
      i64 row = min_i64(first + i * stride, p->count - 1);
      losses[i] = p->losses[offset_of(&p->losses_layout, row)];
      targets[i] = load_integer(p->target, TARGET_DTYPE, offset_of(&p->target_layout, row));
    }
    UNROLL for (int i = 0; i < BATCH; i++) {
      if (first + i * stride < p->count) *loss += losses[i], *weight += weight_of(p, targets[i]);
    }
  }
}

KERNEL(cross_entropy_total, total_params) {
  await_previous_kernel();
  float loss = 0, weight = 0, *of_warp = (float *)shared_memory();
  if (params.partials) {
    for (i64 i = thread_index(); i < params.count; i += THREADS)
      loss += params.partials[2 * i], weight += params.partials[2 * i + 1];
  } else {
    add_rows(&params, &loss, &weight);
  }
  loss = threads_sum(loss, THREADS, of_warp);
  weight = threads_sum(weight, THREADS, of_warp + WARPS);
  if (thread_index() > 0) return;
  if (params.sums) {
    params.sums[2LL * block_index()] = loss, params.sums[2LL * block_index() + 1] = weight;
    return;
  }
  if (params.loss) *params.loss = params.takes_mean ? loss / weight : loss;
  if (params.total_weight) *params.total_weight = weight;
}
