/* Adds a change to a pre-norm stack's residual stream and takes its norm, with the stream split in two float16 halves.
 *
 * The norm's result, which the next product needs anyway, already has 11 bits of each value. So in place of a float32
 * stream, only the remainder is kept: how far the standardised value is from what that result implies. The two have
 * about 21 bits. A channel whose weight is too small to divide by implies nothing, and keeps 11.
 *
 * If it does not JOIN the stream from its halves, it reads the stack's input; if it does not SPLIT it, it writes the
 * stack's output. If the stream is PACKED, those two are not. */
#include "layers/stream/block.cuh"

/* The standardised value that a rounded result implies. Rounding never moves it by as much as 1. */
DEVICE float implied(const affine *a, int i, float normed) {
  bool divides = fabsf(a->weight[i]) > (fabsf(a->bias[i]) + 1.0F / 8192) / 1024;
  return (normed - a->bias[i]) * (divides ? fast_reciprocal(a->weight[i]) : 0);
}

DEVICE void load_stream(const split_params *p, const affine *previous, int row, float *x) {
  i64 at = (i64)row * WIDTH + own_column();
  float change[VECTOR], normed[VECTOR], moments[2];
  load_floats(change, p->change, F16, at, VECTOR);
  if (JOINS) {
    load_floats(normed, p->normed, F16, at, VECTOR);
    load_floats(x, p->remainder, F16, at, VECTOR);
    load_floats(moments, p->moments, F32, 2 * (i64)row, 2);
    UNROLL for (int i = 0; i < VECTOR; i++) x[i] = (implied(previous, i, normed[i]) + x[i]) * moments[1] + moments[0];
  } else {
    load_floats(x, p->tokens.x, IN_DTYPE, unpacked_place(&p->tokens, row), VECTOR);
  }
  UNROLL for (int i = 0; i < VECTOR; i++) x[i] += change[i];
}

DEVICE void store_stream(const split_params *p, const affine *a, int row, bool valid, const float *standard) {
  i64 at = (i64)row * WIDTH + own_column();
  float normed[VECTOR], remainder[VECTOR];
  UNROLL for (int i = 0; i < VECTOR; i++) {
    normed[i] = valid ? standard[i] * a->weight[i] + a->bias[i] : 0;
    remainder[i] = standard[i] - implied(a, i, unpack(F16, pack(F16, normed[i], 0), 0));
  }
  if (SPLITS) store_floats(p->normed, F16, at, normed, VECTOR);
  if (SPLITS) store_floats(p->remainder, F16, at, remainder, VECTOR);
  if (!SPLITS) store_floats(p->tokens.out, OUT_DTYPE, unpacked_place(&p->tokens, row), normed, VECTOR);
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
  UNROLL for (int row = 0; row < ROWS; row++) load_stream(&params, &previous, own_row(tokens, row), x[row]);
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
