/* out = weight[id] + position_weight[position] + type_weight[type], a token to a block. An id outside its table gives a
 * row of NaN. */
#include "ops/embedding/params.cuh"
#include "ptx/element.cuh"

KERNEL(embedding_general, embedding_params) {
  await_previous_kernel();
  const strided_rows *weight = &params.weight, *positions = &params.position_weight, *out = &params.out;
  const strided_rows *types = &params.type_weight;
  for (i64 token = block_index(); token < params.tokens; token += block_count()) {
    i64 id = load_integer(params.ids, ID_DTYPE, strided_offset(&params.id_layout, token));
    i64 type = TYPE_DTYPE ? load_integer(params.type_ids, TYPE_DTYPE, strided_offset(&params.type_layout, token)) : 0;
    bool known = id >= 0 && id < params.vocabulary && (!TYPES || (type >= 0 && type < params.types));
    i64 type_row = strided_offset(&types->starts, known ? type : 0);
    i64 from = strided_offset(&weight->starts, known ? id : 0), to = strided_offset(&out->starts, token);
    i64 position = strided_offset(&positions->starts, token % params.length);
    for (i64 i = thread_index(); i < params.width; i += THREADS) {
      float value = known ? load_float(weight->data, DTYPE, from + i * weight->step) : not_a_number();
      if (POSITIONS) value += load_float(positions->data, DTYPE, position + i * positions->step);
      if (TYPES) value += load_float(types->data, DTYPE, type_row + i * types->step);
      store_float(out->data, OUT_DTYPE, to + i * out->step, value);
    }
  }
}
