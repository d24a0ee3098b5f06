/* Adds a change to a pre-norm stack's residual stream and takes its norm, with the stream split in two float16 halves.
 *
 * The norm's result, which the next product needs anyway, already has 11 bits of each value. So in place of a float32
 * stream, only the remainder is kept: how far the standardised value is from what that result implies. The two have
 * about 21 bits. A channel whose weight is too small to divide by implies nothing, and keeps 11.
 *
 * If it does not JOIN the stream from its halves, it reads the stack's input; if it does not SPLIT it, it writes the
 * stack's output. A block takes SPLIT_ROWS tokens. The order of every sum is fixed. */
#include "layers/fused/tokens.cuh"
#include "layers/split.cuh"
#include "ptx/reduce.cuh"

enum { ROWS = SPLIT_ROWS, VECTOR = SPLIT_VECTOR };

typedef struct {
  float weight[VECTOR], bias[VECTOR];
} affine;

DEVICE affine load_affine(split_norm norm, int column) {
  affine a = {{0}, {0}};
  load_floats(a.weight, norm.weight, F32, column, VECTOR);
  if (norm.bias) load_floats(a.bias, norm.bias, F32, column, VECTOR);
  return a;
}

/* The standardised value that a rounded result implies. Rounding never moves it by as much as 1. */
DEVICE float implied(const affine *a, int i, float normed) {
  bool divides = fabsf(a->weight[i]) > (fabsf(a->bias[i]) + 1.0F / 8192) / 1024;
  return (normed - a->bias[i]) * (divides ? fast_reciprocal(a->weight[i]) : 0);
}

DEVICE void load_stream(const split_params *p, const affine *previous, int token, int column, float *x) {
  i64 at = (i64)token * WIDTH + column;
  float change[VECTOR], normed[VECTOR], moments[2];
  load_floats(change, p->change, F16, at, VECTOR);
  if (JOINS) {
    load_floats(normed, p->normed, F16, at, VECTOR);
    load_floats(x, p->remainder, F16, at, VECTOR);
    load_floats(moments, p->moments, F32, 2 * (i64)token, 2);
    UNROLL for (int i = 0; i < VECTOR; i++) x[i] = (implied(previous, i, normed[i]) + x[i]) * moments[1] + moments[0];
  } else {
    load_floats(x, p->tokens.x, IN_DTYPE, at, VECTOR);
  }
  UNROLL for (int i = 0; i < VECTOR; i++) x[i] += change[i];
}

/* Gives each row a mean of 0 and a variance of 1, and says what they were. A thread past the width adds nothing. */
DEVICE void standardize(float x[ROWS][VECTOR], bool inside, float eps, float moments[ROWS][2]) {
  float(*partials)[2][WARP] = (float(*)[2][WARP])shared_memory();
  UNROLL for (int row = 0; row < ROWS; row++) {
    float sum = 0, squares = 0;
    UNROLL for (int i = 0; i < VECTOR; i++) sum += x[row][i];
    float mean = threads_sum(inside ? sum : 0, THREADS, partials[row][0]) * (1.0F / WIDTH);
    UNROLL for (int i = 0; i < VECTOR; i++) squares += (x[row][i] - mean) * (x[row][i] - mean);
    float variance = threads_sum(inside ? squares : 0, THREADS, partials[row][1]) * (1.0F / WIDTH) + eps;
    float scale = rsqrtf(variance);
    UNROLL for (int i = 0; i < VECTOR; i++) x[row][i] = (x[row][i] - mean) * scale;
    moments[row][0] = mean, moments[row][1] = 1 / scale;
  }
}

DEVICE void store_stream(const split_params *p, const affine *a, i64 at, bool valid, const float *standard) {
  float normed[VECTOR], remainder[VECTOR];
  UNROLL for (int i = 0; i < VECTOR; i++) {
    normed[i] = valid ? standard[i] * a->weight[i] + a->bias[i] : 0;
    remainder[i] = standard[i] - implied(a, i, unpack(F16, pack(F16, normed[i], 0), 0));
  }
  if (SPLITS) store_floats(p->normed, F16, at, normed, VECTOR);
  if (SPLITS) store_floats(p->remainder, F16, at, remainder, VECTOR);
  if (!SPLITS) store_floats(p->tokens.out, OUT_DTYPE, at, normed, VECTOR);
}

KERNEL(transformer_split, split_params) {
  const token_rows *tokens = &params.tokens;
  int first = block_index() * ROWS, column = min_int(thread_index() * VECTOR, WIDTH - VECTOR);
  bool inside = thread_index() * VECTOR < WIDTH, valid[ROWS];
  float x[ROWS][VECTOR], moments[ROWS][2];
  await_previous_kernel();
  affine previous = load_affine(JOINS ? params.previous : params.norm, column);
  UNROLL for (int row = 0; row < ROWS; row++)
      load_stream(&params, &previous, min_int(first + row, tokens->count - 1), column, x[row]);
  UNROLL for (int row = 0; row < ROWS; row++) valid[row] = token_valid(tokens, min_int(first + row, tokens->count - 1));
  standardize(x, inside, params.eps, moments);

  affine a = load_affine(params.norm, column);
  UNROLL for (int row = 0; row < ROWS; row++) {
    i64 token = first + row;
    if (token >= tokens->count || !inside) break;
    store_stream(&params, &a, token * WIDTH + column, valid[row], x[row]);
    if (SPLITS && thread_index() == 0) store_floats(params.moments, F32, 2 * token, moments[row], 2);
  }
}
