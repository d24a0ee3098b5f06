/* out = a + b in any strides, an element to a thread. */
#include "ops/add/element.cuh"

KERNEL(add_general, add_general_params) {
  await_previous_kernel();
  for (i64 i = (i64)block_index() * THREADS + thread_index(); i < params.flat.count; i += (i64)block_count() * THREADS)
    add_element(&params.flat, strided_offset(&params.a, i), strided_offset(&params.b, i),
                strided_offset(&params.out, i));
}
