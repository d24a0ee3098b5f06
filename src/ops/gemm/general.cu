/* The GEMM in IEEE fp32, for any strides and sizes. A block takes a 64 x 64 tile, and a thread 4 x 4 of it.
 * Each step of 16 along K is summed apart and then added, which slows the growth of rounding error. */
#include "ops/gemm/epilogue.cuh"
#include "ops/gemm/params.cuh"

enum { TILE = GEMM_GENERAL_TILE, DEPTH = GEMM_GENERAL_DEPTH, SIDE = 4, ACROSS = TILE / SIDE, PITCH = TILE + 4 };
STATIC_ASSERT(THREADS == ACROSS * ACROSS, "threads");

typedef struct {
  float a[DEPTH][PITCH], b[DEPTH][PITCH];
} storage;
STATIC_ASSERT(sizeof(storage) <= SHARED_BYTES, "shared memory");

/* A tile's rows of a or b. Each block scale covers `scale_rows` rows; 0 means that there are none. */
typedef struct {
  const gemm_matrix *matrix, *scales;
  int dtype, scale_rows;
  i64 batch, first_row, rows;
} operand;

/* Neighbouring threads go along whichever dimension is dense. */
DEVICE void load_tile(float tile[DEPTH][PITCH], operand from, i64 first_k, i64 depth) {
  bool along_k = from.matrix->column == 1;
  UNROLL for (int turn = 0; turn < TILE * DEPTH / THREADS; turn++) {
    int index = turn * THREADS + thread_index();
    int i = along_k ? index / DEPTH : index % TILE, j = along_k ? index % DEPTH : index / TILE;
    i64 row = from.first_row + i, k = first_k + j;
    float value = 0;
    if (row < from.rows && k < depth) {
      value = load_float(from.matrix->data, from.dtype, matrix_offset(from.matrix, from.batch, row, k));
      if (from.scale_rows)
        value *= load_float(from.scales->data, F32,
                            matrix_offset(from.scales, 0, row / from.scale_rows, k / GEMM_SCALE_BLOCK));
    }
    tile[j][i] = value;
  }
}

DEVICE int own_row(void) { return thread_index() / ACROSS * SIDE; }
DEVICE int own_column(void) { return thread_index() % ACROSS * SIDE; }

DEVICE void multiply(operand a_rows, operand b_rows, i64 depth, float sums[SIDE * SIDE]) {
  storage *shared = (storage *)shared_memory();
  for (i64 first_k = 0; first_k < depth; first_k += DEPTH) {
    load_tile(shared->a, a_rows, first_k, depth);
    load_tile(shared->b, b_rows, first_k, depth);
    block_sync();
    float step[SIDE * SIDE] = {0};
    UNROLL for (int k = 0; k < DEPTH; k++) {
      float a[SIDE], b[SIDE];
      load_floats(a, shared->a[k], F32, own_row(), SIDE);
      load_floats(b, shared->b[k], F32, own_column(), SIDE);
      UNROLL for (int i = 0; i < SIDE * SIDE; i++) step[i] += a[i / SIDE] * b[i % SIDE];
    }
    UNROLL for (int i = 0; i < SIDE * SIDE; i++) sums[i] += step[i];
    block_sync();
  }
}

KERNEL(gemm_general, gemm_general_params) {
  await_previous_kernel();
  i64 tiles_m = (params.m + TILE - 1) / TILE, tiles_n = (params.n + TILE - 1) / TILE;
  for (i64 tile = block_index(); tile < params.batches * tiles_m * tiles_n; tile += block_count()) {
    i64 batch = tile / tiles_n / tiles_m, row = tile / tiles_n % tiles_m * TILE, column = tile % tiles_n * TILE;
    float sums[PRODUCTS][SIDE * SIDE] = {{0}};
    UNROLL for (int i = 0; i < PRODUCTS; i++) {
      operand a = {&params.a, &params.block_scale_a, A_DTYPE, BLOCK_SCALE_A, batch, row, params.m};
      operand b = {&params.b[i], &params.block_scale_b, B_DTYPE, BLOCK_SCALE_B * GEMM_SCALE_BLOCK, batch, column,
                   params.n};
      multiply(a, b, params.k, sums[i]);
    }
    row += own_row(), column += own_column();
    UNROLL for (int i = 0; i < SIDE * SIDE; i += 2) {
      epilogue_place at = {batch, row + i / SIDE, column, i % SIDE, (int)min_i64(params.n - 1 - column, SIDE - 1)};
      if (at.row < params.m && at.offset <= at.spare)
        epilogue_finish(&params.epilogue, at, sums[0] + i, sums[PRODUCTS - 1] + i);
    }
  }
}
