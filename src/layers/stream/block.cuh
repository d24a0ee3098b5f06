/* What this folder's kernels share. A block takes ROWS rows of WIDTH channels, and the order of every sum is fixed. */
#ifndef KILN_LAYERS_STREAM_BLOCK_CUH
#define KILN_LAYERS_STREAM_BLOCK_CUH

#include "layers/fused/tokens.cuh"
#include "layers/stream/params.cuh"
#include "ptx/reduce.cuh"

enum { ROWS = STREAM_ROWS, VECTOR = STREAM_VECTOR };

typedef struct {
  float weight[VECTOR], bias[VECTOR];
} affine;

DEVICE affine load_affine(norm_vectors norm, int column) {
  affine a = {{0}, {0}};
  load_floats(a.weight, norm.weight, F32, column, VECTOR);
  if (norm.bias) load_floats(a.bias, norm.bias, F32, column, VECTOR);
  return a;
}

/* A thread past the width repeats the last one's channels, and stores nothing. */
DEVICE int own_column(void) { return min_int(thread_index() * VECTOR, WIDTH - VECTOR); }
DEVICE bool is_inside(void) { return thread_index() * VECTOR < WIDTH; }

/* The last row stands in for those after it. */
DEVICE int own_row(const token_rows *tokens, int row) { return min_int(block_index() * ROWS + row, tokens->count - 1); }
DEVICE bool stores_row(const token_rows *tokens, int row) {
  return block_index() * ROWS + row < tokens->count && is_inside();
}

/* Where the thread's channels of a row are in the stream, and in the stack's input and output. */
DEVICE i64 own_place(int row) { return (i64)row * WIDTH + own_column(); }
DEVICE i64 unpacked_place(const token_rows *tokens, int row) { return own_place(token_in_row(tokens, row)); }

DEVICE bool has_only_padding(const token_rows *tokens) { return PACKED && !row_valid(tokens, block_index() * ROWS); }

DEVICE void store_zeros(const token_rows *tokens) {
  float zeros[VECTOR] = {0};
  UNROLL for (int row = 0; row < ROWS; row++) {
    if (stores_row(tokens, row))
      store_floats(tokens->out, OUT_DTYPE, unpacked_place(tokens, own_row(tokens, row)), zeros, VECTOR);
  }
}

/* Gives each row a mean of 0 and a variance of 1, and says what they were. */
DEVICE void standardize(float x[ROWS][VECTOR], float eps, float moments[ROWS][2]) {
  float(*partials)[2][WARP] = (float(*)[2][WARP])shared_memory();
  UNROLL for (int row = 0; row < ROWS; row++) {
    float sum = 0, squares = 0;
    UNROLL for (int i = 0; i < VECTOR; i++) sum += x[row][i];
    float mean = threads_sum(is_inside() ? sum : 0, THREADS, partials[row][0]) * (1.0F / WIDTH);
    UNROLL for (int i = 0; i < VECTOR; i++) squares += (x[row][i] - mean) * (x[row][i] - mean);
    float variance = threads_sum(is_inside() ? squares : 0, THREADS, partials[row][1]) * (1.0F / WIDTH) + eps;
    float scale = rsqrtf(variance);
    UNROLL for (int i = 0; i < VECTOR; i++) x[row][i] = (x[row][i] - mean) * scale;
    moments[row][0] = mean, moments[row][1] = 1 / scale;
  }
}

#endif
