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
  bool gathered;
  i64 batch, first_row, rows;
} operand;

/* Replaces a position along the ragged dimension by its index, and says whether a has that. */
DEVICE bool look_up(const gemm_general_params *p, i64 *position) {
  *position = load_integer(p->indices.data, INDEX_DTYPE, *position * p->indices.step);
  return (u64)*position < (u64)p->sources;
}

/* Neighbouring threads go along whichever dimension is dense. */
DEVICE void load_tile(const gemm_general_params *p, float tile[DEPTH][PITCH], operand from, i64 first_k, i64 k_end) {
  bool along_k = from.matrix->column == 1;
  UNROLL for (int turn = 0; turn < TILE * DEPTH / THREADS; turn++) {
    int index = turn * THREADS + thread_index();
    int i = along_k ? index / DEPTH : index % TILE, j = along_k ? index % DEPTH : index / TILE;
    i64 row = from.first_row + i, k = first_k + j;
    float value = 0;
    if (row < from.rows && k < k_end && (!from.gathered || look_up(p, RAGGED == GEMM_RAGGED_M ? &row : &k))) {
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

DEVICE void multiply(const gemm_general_params *p, operand a_rows, operand b_rows, i64 first_k, i64 k_end,
                     float sums[SIDE * SIDE]) {
  storage *shared = (storage *)shared_memory();
  for (; first_k < k_end; first_k += DEPTH) {
    load_tile(p, shared->a, a_rows, first_k, k_end);
    load_tile(p, shared->b, b_rows, first_k, k_end);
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

/* A tile's place, and the ranges of rows and of K that count for it. Unlike those of tiles.cuh, they take 64 bits. */
typedef struct {
  i64 batch, row, column, row_end, first_k, k_end;
} task;

DEVICE task task_at(const gemm_general_params *p, i64 tile) {
  i64 tiles_m = (p->m + TILE - 1) / TILE, tiles_n = (p->n + TILE - 1) / TILE;
  task t = {tile / tiles_n / tiles_m, tile / tiles_n % tiles_m * TILE, tile % tiles_n * TILE, p->m, 0, p->k};
  if (!RAGGED) return t;
  gemm_listed own = p->order.list[tile];
  t.batch = own.group, t.row = own.index / tiles_n * TILE, t.column = own.index % tiles_n * TILE;
  if (RAGGED == GEMM_RAGGED_M) t.row += own.begin, t.row_end = own.end;
  if (RAGGED == GEMM_RAGGED_K) t.first_k = own.begin, t.k_end = own.end;
  return t;
}

DEVICE i64 task_count(const gemm_general_params *p) {
  if (RAGGED == GEMM_RAGGED_M) return p->order.list[p->order.tiles].index;
  return p->batches * ((p->m + TILE - 1) / TILE) * ((p->n + TILE - 1) / TILE);
}

KERNEL(gemm_general, gemm_general_params) {
  await_previous_kernel();
  for (i64 tile = block_index(), count = task_count(&params); tile < count; tile += block_count()) {
    task t = task_at(&params, tile);
    float sums[PRODUCTS][SIDE * SIDE] = {{0}};
    UNROLL for (int i = 0; i < PRODUCTS; i++) {
      operand a = {&params.a, &params.block_scale_a, A_DTYPE, BLOCK_SCALE_A, INDEX_DTYPE != ABSENT, t.batch, t.row,
                   t.row_end};
      operand b = {
          &params.b[i], &params.block_scale_b, B_DTYPE, BLOCK_SCALE_B * GEMM_SCALE_BLOCK, false, t.batch, t.column,
          params.n};
      multiply(&params, a, b, t.first_k, t.k_end, sums[i]);
    }
    i64 row = t.row + own_row(), column = t.column + own_column();
    UNROLL for (int i = 0; i < SIDE * SIDE; i += 2) {
      epilogue_place at = {t.batch, row + i / SIDE, column, i % SIDE, (int)min_i64(params.n - 1 - column, SIDE - 1)};
      if (at.row < t.row_end && at.offset <= at.spare)
        epilogue_finish(&params.epilogue, at, sums[0] + i, sums[PRODUCTS - 1] + i);
    }
  }
}
