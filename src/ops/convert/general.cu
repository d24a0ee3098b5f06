/* out = x in any strides, an element to a thread. */
#include "ops/convert/params.cuh"
#include "ptx/element.cuh"

KERNEL(convert_general, convert_general_params) {
  await_previous_kernel();
  for (i64 i = (i64)block_index() * THREADS + thread_index(); i < params.flat.count;
       i += (i64)block_count() * THREADS) {
    float value = load_float(params.flat.x, X_DTYPE, strided_offset(&params.x, i));
    if (params.flags && !params.flags[strided_offset(&params.mask, i)]) value = 0;
    store_float(params.flat.out, OUT_DTYPE, strided_offset(&params.out, i), value);
  }
}
