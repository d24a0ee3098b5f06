/* Sums the classes' weights, in one block. */
#include "ops/cross_entropy/params.cuh"
#include "ptx/element.cuh"
#include "ptx/reduce.cuh"

STATIC_ASSERT(THREADS / WARP * sizeof(float) <= SHARED_BYTES, "shared memory");

KERNEL(cross_entropy_weight_sum, weight_sum_params) {
  await_previous_kernel();
  float sum = 0;
  for (i64 i = thread_index(); i < params.count; i += THREADS) sum += load_float(params.weight, DTYPE, i * params.step);
  sum = threads_sum(sum, THREADS, (float *)shared_memory());
  if (thread_index() == 0) *params.sum = sum;
}
