/* The GEMM in IEEE fp32, for operands that are dense along one dimension. A block takes a square tile, and a thread
 * SIDE x SIDE of it, in groups of 4 x 4 that lie 64 apart, so that a warp's reads of shared memory are dense. While one
 * step along K is multiplied, the next travels through registers into a second buffer. Each RUN of K is summed apart
 * and then added, which slows the growth of rounding error. */
#include "ops/gemm/epilogue.cuh"
#include "ops/gemm/params.cuh"

enum {
  DEPTH = GEMM_GENERAL_DEPTH,
  PITCH = TILE + 4,
  SIDE = TILE / 16,
  VECTORS = TILE * DEPTH / 4 / THREADS,
  BAND = 8,
  RUN = 256
};
STATIC_ASSERT(THREADS == 256, "threads");

typedef struct {
  float a[2][DEPTH][PITCH], b[2][DEPTH][PITCH];
} storage;
STATIC_ASSERT(sizeof(storage) <= SHARED_BYTES, "shared memory");

/* ---- Loading. A vector lies along K, or along the rows if its operand is transposed. ---- */

DEVICE int vector_row(bool transposed, int vector) {
  return transposed ? thread_index() % (TILE / 4) * 4 : thread_index() / (DEPTH / 4) + vector * (THREADS / (DEPTH / 4));
}

DEVICE int vector_depth(bool transposed, int vector) {
  return transposed ? thread_index() / (TILE / 4) + vector * (THREADS / (TILE / 4)) : thread_index() % (DEPTH / 4) * 4;
}

typedef struct {
  const float *next[VECTORS];
  i64 advance;
  int rows; /* of the tile, inside the matrix */
  float values[VECTORS][4];
} loader;

DEVICE void begin(loader *from, const gemm_matrix *matrix, bool transposed, i64 batch, i64 row, i64 rows) {
  from->advance = DEPTH * matrix->column, from->rows = (int)min_i64(rows - row, TILE);
  UNROLL for (int v = 0; v < VECTORS; v++) {
    from->next[v] = (const float *)matrix->data +
                    matrix_offset(matrix, batch, row + vector_row(transposed, v), vector_depth(transposed, v));
  }
}

/* `depth` is what is left of K. Whatever is outside the matrix is 0. */
DEVICE void fetch(loader *from, bool transposed, i64 depth) {
  if (ALIGNED && from->rows == TILE && depth >= DEPTH) {
    UNROLL for (int v = 0; v < VECTORS; v++) load_floats(from->values[v], from->next[v], F32, 0, 4);
  } else {
    UNROLL for (int i = 0; i < 4 * VECTORS; i++) {
      int row = vector_row(transposed, i / 4) + (transposed ? i % 4 : 0),
          k = vector_depth(transposed, i / 4) + (transposed ? 0 : i % 4);
      from->values[i / 4][i % 4] = row < from->rows && k < depth ? from->next[i / 4][i % 4] : 0;
    }
  }
  UNROLL for (int v = 0; v < VECTORS; v++) from->next[v] += from->advance;
}

DEVICE void deposit(float tile[DEPTH][PITCH], const loader *from, bool transposed) {
  UNROLL for (int v = 0; v < VECTORS; v++) {
    int row = vector_row(transposed, v), k = vector_depth(transposed, v);
    if (transposed) store_floats(tile[k], F32, row, from->values[v], 4);
    UNROLL for (int i = 0; i < 4 && !transposed; i++) tile[k + i][row] = from->values[v][i];
  }
}

/* ---- Multiplying. A warp's threads make a patch of 4 x 8. ---- */

DEVICE int own_row(void) { return (thread_index() / 64 * 4 + thread_index() % WARP / 8) * 4; }
DEVICE int own_column(void) { return (thread_index() / WARP % 2 * 8 + thread_index() % 8) * 4; }
DEVICE int spread(int i) { return i / 4 * 64 + i % 4; }

DEVICE void multiply(float sums[SIDE][SIDE], float a_tile[DEPTH][PITCH], float b_tile[DEPTH][PITCH]) {
  UNROLL for (int k = 0; k < DEPTH; k++) {
    float a[SIDE], b[SIDE];
    UNROLL for (int i = 0; i < SIDE; i += 4) {
      load_floats(a + i, a_tile[k], F32, own_row() + spread(i), 4);
      load_floats(b + i, b_tile[k], F32, own_column() + spread(i), 4);
    }
    UNROLL for (int i = 0; i < SIDE * SIDE; i++) sums[i / SIDE][i % SIDE] += a[i / SIDE] * b[i % SIDE];
  }
}

DEVICE void sum_tile(const gemm_general_params *p, int product, i64 batch, i64 row, i64 column,
                     float sums[SIDE][SIDE]) {
  storage *shared = (storage *)shared_memory();
  loader a, b;
  begin(&a, &p->a, A_TRANSPOSED, batch, row, p->m);
  begin(&b, &p->b[product], B_TRANSPOSED, batch, column, p->n);
  fetch(&a, A_TRANSPOSED, p->k);
  fetch(&b, B_TRANSPOSED, p->k);
  int buffer = 0;
  ROLLED for (i64 left = p->k; left > 0;) {
    float run[SIDE][SIDE] = {{0}};
    ROLLED for (i64 end = left - min_i64(left, RUN); left > end; left -= DEPTH, buffer ^= 1) {
      deposit(shared->a[buffer], &a, A_TRANSPOSED);
      deposit(shared->b[buffer], &b, B_TRANSPOSED);
      block_sync();
      fetch(&a, A_TRANSPOSED, left - DEPTH);
      fetch(&b, B_TRANSPOSED, left - DEPTH);
      multiply(run, shared->a[buffer], shared->b[buffer]);
    }
    UNROLL for (int i = 0; i < SIDE * SIDE; i++) sums[i / SIDE][i % SIDE] += run[i / SIDE][i % SIDE];
  }
  block_sync();
}

/* A rolled loop keeps a long epilogue within the registers. Rows move up, since an index into those must be constant.
 */
DEVICE void finish(const gemm_general_params *p, i64 batch, i64 row, i64 column, float sums[PRODUCTS][SIDE][SIDE]) {
  int spare = (int)min_i64(p->n - 1 - column, TILE - 1);
  ROLLED for (int down = 0; down < SIDE && row + spread(down) < p->m; down++) {
    UNROLL for (int i = 0; i < SIDE; i += 2) {
      epilogue_place at = {batch, row + spread(down), column, spread(i), spare};
      if (at.offset <= spare) epilogue_finish(&p->epilogue, at, sums[0][0] + i, sums[PRODUCTS - 1][0] + i);
    }
    UNROLL for (int product = 0; product < PRODUCTS; product++) {
      UNROLL for (int i = 0; i < (SIDE - 1) * SIDE; i++) sums[product][i / SIDE][i % SIDE] =
          sums[product][i / SIDE + 1][i % SIDE];
    }
  }
}

KERNEL(gemm_fp32, gemm_general_params) {
  await_previous_kernel();
  i64 tiles_m = ((COUNTED ? *params.order.rows : params.m) + TILE - 1) / TILE, tiles_n = (params.n + TILE - 1) / TILE;
  for (i64 tile = block_index(); tile < params.batches * tiles_m * tiles_n; tile += block_count()) {
    /* Tiles go down the columns of a band of rows, so that those in flight share their operands in L2. */
    i64 batch = tile / (tiles_m * tiles_n), index = tile % (tiles_m * tiles_n), top = index / (BAND * tiles_n) * BAND;
    i64 height = min_i64(BAND, tiles_m - top), in_band = index - top * tiles_n;
    i64 row = (top + in_band % height) * TILE, column = in_band / height * TILE;
    float sums[PRODUCTS][SIDE][SIDE] = {{{0}}};
    UNROLL for (int product = 0; product < PRODUCTS; product++)
        sum_tile(&params, product, batch, row, column, sums[product]);
    finish(&params, batch, row + own_row(), column + own_column(), sums);
  }
}
