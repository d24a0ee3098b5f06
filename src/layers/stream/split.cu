/* Adds a change to a pre-norm stack's residual stream and takes its norm, keeping most of the stream in that norm's
 * result.
 *
 * The result, which the next product needs anyway, has 11 bits of each value. So in place of a float32 stream only a
 * byte is kept, with the next 8, and undoing the norm gives the stream back. A thread with a weight too small to divide
 * by keeps its standardised values in float32 instead.
 *
 * If it does not JOIN the stream from its parts, it reads the stack's input; if it does not SPLIT it, it writes the
 * stack's output. If the stream is PACKED, those two are not. */
#include "layers/stream/block.cuh"
#include "ptx/copy.cuh"

enum { UNKEPT_BITS = 5 }; /* of a float's 24 */

/* At most 5 more bits are lost to the bias, or to float16's range. */
DEVICE bool can_undo(const affine *a) {
  bool can = true;
  UNROLL for (int i = 0; i < VECTOR; i++) can &= 32 * fabsf(a->weight[i]) > fabsf(a->bias[i]) + 1.0F / 32;
  return can;
}

/* The bits of floats count in order, so a remainder is the distance between them. */
DEVICE u8 remainder_of(float value) {
  int distance = (int)(bits_from_float(value) - bits_from_float(unpack(F16, pack(F16, value, 0), 0)));
  return (u8)max_int(min_int((distance + (1 << UNKEPT_BITS) / 2) >> UNKEPT_BITS, 127), -128);
}

DEVICE float with_remainder(float rounded, u32 remainder) {
  return float_from_bits(bits_from_float(rounded) + (u32)((signed char)remainder * (1 << UNKEPT_BITS)));
}

/* A thread's share of a row, as it was stored. */
typedef struct {
  u32 normed[VECTOR / 2], remainders[VECTOR / 4];
  float moments[2];
} parts;

DEVICE parts load_parts(const split_params *p, int row) {
  parts stored;
  load_words(stored.normed, p->normed + own_place(row), VECTOR / 2);
  load_words(stored.remainders, p->remainders + own_place(row), VECTOR / 4);
  load_floats(stored.moments, p->moments, F32, 2 * (i64)row, 2);
  return stored;
}

DEVICE void join(const split_params *p, const affine *a, const parts *stored, int row, float *x) {
  UNROLL for (int i = 0; i < VECTOR; i++) {
    float normed = with_remainder(unpack(F16, stored->normed[i / 2], i % 2), stored->remainders[i / 4] >> i % 4 * 8);
    x[i] = (normed - a->bias[i]) * fast_reciprocal(a->weight[i]);
  }
  if (!can_undo(a)) load_floats(x, p->standard, F32, own_place(row), VECTOR);
  UNROLL for (int i = 0; i < VECTOR; i++) x[i] = x[i] * stored->moments[1] + stored->moments[0];
}

DEVICE void load_stream(const split_params *p, const affine *previous, float x[ROWS][VECTOR]) {
  const token_rows *tokens = &p->tokens;
  parts stored[ROWS];
  u32 change[ROWS][VECTOR / 2];
  UNROLL for (int row = 0; row < ROWS; row++) {
    load_words(change[row], p->change + own_place(own_row(tokens, row)), VECTOR / 2);
    if (JOINS) stored[row] = load_parts(p, own_row(tokens, row));
    if (!JOINS) load_floats(x[row], tokens->x, IN_DTYPE, unpacked_place(tokens, own_row(tokens, row)), VECTOR);
  }
  start_loads_here(tokens->count < 0);
  UNROLL for (int row = 0; row < ROWS; row++) {
    if (JOINS) join(p, previous, &stored[row], own_row(tokens, row), x[row]);
    UNROLL for (int i = 0; i < VECTOR; i++) x[row][i] += unpack(F16, change[row][i / 2], i % 2);
  }
}

DEVICE void store_stream(const split_params *p, const affine *a, int row, bool valid, const float *standard) {
  float normed[VECTOR];
  u32 remainders[VECTOR / 4] = {0};
  UNROLL for (int i = 0; i < VECTOR; i++) {
    normed[i] = valid ? standard[i] * a->weight[i] + a->bias[i] : 0;
    remainders[i / 4] |= (u32)remainder_of(normed[i]) << i % 4 * 8;
  }
  if (!SPLITS) {
    store_floats(p->tokens.out, OUT_DTYPE, unpacked_place(&p->tokens, row), normed, VECTOR);
    return;
  }
  store_floats(p->normed, F16, own_place(row), normed, VECTOR);
  store_words(p->remainders + own_place(row), remainders, VECTOR / 4);
  if (!can_undo(a)) store_floats(p->standard, F32, own_place(row), standard, VECTOR);
}

KERNEL(transformer_split, split_params) {
  const token_rows *tokens = &params.tokens;
  float x[ROWS][VECTOR], moments[ROWS][2];
  bool valid[ROWS];
  await_previous_kernel();
  affine previous = load_affine(JOINS ? params.previous : params.norm, own_column());
  if (has_only_padding(tokens)) {
    if (!SPLITS) store_zeros(tokens);
    return;
  }
  load_stream(&params, &previous, x);
  UNROLL for (int row = 0; row < ROWS; row++) valid[row] = row_valid(tokens, own_row(tokens, row));
  standardize(x, params.eps, moments);

  affine a = load_affine(params.norm, own_column());
  UNROLL for (int row = 0; row < ROWS; row++) {
    if (!stores_row(tokens, row)) break;
    store_stream(&params, &a, own_row(tokens, row), valid[row], x[row]);
    if (SPLITS && thread_index() == 0)
      store_floats(params.moments, F32, 2 * (i64)own_row(tokens, row), moments[row], 2);
  }
}
