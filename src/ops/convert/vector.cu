/* out = x for dense, aligned tensors, eight elements to a thread. */
#include "ops/convert/params.cuh"
#include "ptx/element.cuh"

KERNEL(convert_vector, convert_vector_params) {
  await_previous_kernel();
  i64 first = (i64)block_index() * CONVERT_TILE + thread_index() * CONVERT_VECTOR;
  if (first + CONVERT_VECTOR <= params.count) {
    float values[CONVERT_VECTOR];
    load_floats(values, params.x, X_DTYPE, first, CONVERT_VECTOR);
    store_floats(params.out, OUT_DTYPE, first, values, CONVERT_VECTOR);
  } else {
    for (i64 i = first; i < params.count; i++) store_float(params.out, OUT_DTYPE, i, load_float(params.x, X_DTYPE, i));
  }
}
