/* The two ends of a packed stack, each with its norm if it has one (NORMS).
 *
 * If it GATHERS, it reads the valid tokens of the stack's input, and writes the first operand and, if it KEEPS one, the
 * residual. Otherwise it reads the residual, ADDS a change if one was deferred, and writes the stack's whole output. */
#include "layers/stream/block.cuh"

DEVICE void load_row(const move_params *p, int row, float *x) {
  i64 at = own_place(row);
  float change[VECTOR];
  if (GATHERS) load_floats(x, p->tokens.x, IN_DTYPE, unpacked_place(&p->tokens, row), VECTOR);
  if (!GATHERS) load_floats(x, p->residual, F32, at, VECTOR);
  if (ADDS) load_floats(change, p->change, F16, at, VECTOR);
  UNROLL for (int i = 0; i < VECTOR && ADDS; i++) x[i] += change[i];
}

DEVICE void store_packed(const move_params *p, void *data, int dtype, float x[ROWS][VECTOR]) {
  UNROLL for (int row = 0; row < ROWS; row++) {
    i64 at = own_place(own_row(&p->tokens, row));
    if (stores_row(&p->tokens, row)) store_floats(data, dtype, at, x[row], VECTOR);
  }
}

DEVICE void store_unpacked(const token_rows *tokens, float x[ROWS][VECTOR]) {
  UNROLL for (int row = 0; row < ROWS; row++) {
    int own = own_row(tokens, row);
    UNROLL for (int i = 0; i < VECTOR; i++) x[row][i] = row_valid(tokens, own) ? x[row][i] : 0;
    if (stores_row(tokens, row)) store_floats(tokens->out, OUT_DTYPE, unpacked_place(tokens, own), x[row], VECTOR);
  }
}

DEVICE void normalize(const move_params *p, float x[ROWS][VECTOR]) {
  float moments[ROWS][2];
  affine a = load_affine(p->norm, own_column());
  standardize(x, p->eps, moments);
  UNROLL for (int row = 0; row < ROWS; row++) {
    UNROLL for (int i = 0; i < VECTOR; i++) x[row][i] = x[row][i] * a.weight[i] + a.bias[i];
  }
}

KERNEL(transformer_move, move_params) {
  float x[ROWS][VECTOR];
  await_previous_kernel();
  if (has_only_padding(&params.tokens)) {
    if (!GATHERS) store_zeros(&params.tokens);
    return;
  }
  UNROLL for (int row = 0; row < ROWS; row++) load_row(&params, own_row(&params.tokens, row), x[row]);
  if (KEEPS && !POST_NORM) store_packed(&params, params.residual, F32, x);
  if (NORMS) normalize(&params, x);
  if (KEEPS && POST_NORM) store_packed(&params, params.residual, F32, x);
  if (GATHERS) store_packed(&params, params.operand, OPERAND_DTYPE, x);
  if (!GATHERS) store_unpacked(&params.tokens, x);
}
