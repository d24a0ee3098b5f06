/* The GEMM in IEEE fp32, for any strides and sizes. A block takes a 64 x 64 tile, and a thread 4 x 4 of it.
 * Each step of 16 along K is summed apart and then added, which slows the growth of rounding error. */
#include "ops/activation.cuh"
#include "ops/gemm/params.cuh"

enum { TILE = GEMM_GENERAL_TILE, DEPTH = GEMM_GENERAL_DEPTH, SIDE = 4, ACROSS = TILE / SIDE, PITCH = TILE + 4 };
STATIC_ASSERT(THREADS == ACROSS * ACROSS, "threads");

typedef struct {
  float a[DEPTH][PITCH], b[DEPTH][PITCH];
} storage;
STATIC_ASSERT(sizeof(storage) <= SHARED_BYTES, "shared memory");

DEVICE i64 offset_of(const gemm_matrix *matrix, i64 batch, i64 row, i64 column) {
  return batch * matrix->batch + row * matrix->row + column * matrix->column;
}

/* Neighbouring threads go along whichever dimension is dense. */
DEVICE void load_tile(float tile[DEPTH][PITCH], const gemm_matrix *matrix, i64 batch, i64 row, i64 rows, i64 k,
                      i64 depth) {
  bool along_k = matrix->column == 1;
  UNROLL for (int turn = 0; turn < TILE * DEPTH / THREADS; turn++) {
    int index = turn * THREADS + thread_index();
    int i = along_k ? index / DEPTH : index % TILE, j = along_k ? index % DEPTH : index / TILE;
    bool inside = row + i < rows && k + j < depth;
    tile[j][i] = inside ? load_float(matrix->data, DTYPE, offset_of(matrix, batch, row + i, k + j)) : 0;
  }
}

DEVICE void multiply(const storage *shared, int row, int column, float sums[SIDE * SIDE]) {
  float step[SIDE * SIDE] = {0};
  UNROLL for (int k = 0; k < DEPTH; k++) {
    float a[SIDE], b[SIDE];
    load_floats(a, shared->a[k], F32, row, SIDE);
    load_floats(b, shared->b[k], F32, column, SIDE);
    UNROLL for (int i = 0; i < SIDE * SIDE; i++) step[i] += a[i / SIDE] * b[i % SIDE];
  }
  UNROLL for (int i = 0; i < SIDE * SIDE; i++) sums[i] += step[i];
}

DEVICE void finish(const gemm_epilogue *e, i64 batch, i64 row, i64 column, float sum) {
  float value = e->alpha * sum;
  if (BIAS_DTYPE != ABSENT) value += load_float(e->bias.data, BIAS_DTYPE, column * e->bias.column);
  value = activate(ACTIVATION, value);
  if (C_DTYPE != ABSENT) value += e->beta * load_float(e->c.data, C_DTYPE, offset_of(&e->c, batch, row, column));
  store_float(e->out.data, OUT_DTYPE, offset_of(&e->out, batch, row, column), value);
}

KERNEL(gemm_general, gemm_general_params) {
  await_previous_kernel();
  storage *shared = (storage *)shared_memory();
  i64 tiles_m = (params.m + TILE - 1) / TILE, tiles_n = (params.n + TILE - 1) / TILE;
  int my_row = thread_index() / ACROSS * SIDE, my_column = thread_index() % ACROSS * SIDE;

  for (i64 tile = block_index(); tile < params.batches * tiles_m * tiles_n; tile += block_count()) {
    i64 batch = tile / tiles_n / tiles_m, row = tile / tiles_n % tiles_m * TILE, column = tile % tiles_n * TILE;
    float sums[SIDE * SIDE] = {0};
    for (i64 k = 0; k < params.k; k += DEPTH) {
      load_tile(shared->a, &params.a, batch, row, params.m, k, params.k);
      load_tile(shared->b, &params.b, batch, column, params.n, k, params.k);
      block_sync();
      multiply(shared, my_row, my_column, sums);
      block_sync();
    }
    UNROLL for (int i = 0; i < SIDE * SIDE; i++) {
      i64 at_row = row + my_row + i / SIDE, at_column = column + my_column + i % SIDE;
      if (at_row < params.m && at_column < params.n) finish(&params.epilogue, batch, at_row, at_column, sums[i]);
    }
  }
}
