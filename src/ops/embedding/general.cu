/* out = weight[id] + position_weight[position], a token to a block. An id outside the table gives a row of NaN. */
#include "ops/embedding/params.cuh"
#include "ptx/element.cuh"

KERNEL(embedding_general, embedding_params) {
  await_previous_kernel();
  const strided_rows *weight = &params.weight, *positions = &params.position_weight, *out = &params.out;
  for (i64 token = block_index(); token < params.tokens; token += block_count()) {
    i64 id = load_integer(params.ids, ID_DTYPE, strided_offset(&params.id_layout, token));
    bool known = id >= 0 && id < params.vocabulary;
    i64 from = strided_offset(&weight->starts, known ? id : 0), to = strided_offset(&out->starts, token);
    i64 position = strided_offset(&positions->starts, token % params.length);
    for (i64 i = thread_index(); i < params.width; i += THREADS) {
      float value = known ? load_float(weight->data, DTYPE, from + i * weight->step) : not_a_number();
      if (POSITIONS) value += load_float(positions->data, DTYPE, position + i * positions->step);
      store_float(out->data, OUT_DTYPE, to + i * out->step, value);
    }
  }
}
