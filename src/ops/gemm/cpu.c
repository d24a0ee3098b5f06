/* A tile of the result to a task. Operands are widened a tile at a time, so any dtype and stride runs at one speed. */
#include "base/integer.h"
#include "base/system.h"
#include "ops/gemm/params.cuh"
#include "ops/gemm/program.h"

#include <stdlib.h>

enum { TILE = 64, UNROLLED = 4 };
_Static_assert(GEMM_SCALE_BLOCK % TILE == 0, "a tile lies within one block of scales");

typedef struct {
  const kiln_call *call;
  kiln_program program;
} work;

typedef struct {
  double a[TILE][TILE], b[TILE][TILE], sums[2][TILE][TILE];
} tiles;

/* Fills the first `rows` rows of a tile, with zeros for what lies outside the matrix. Each of `scales` covers a block
 * of columns in `scale_rows` rows. */
static void widen(double tile[TILE][TILE], int64_t rows, const kiln_tensor *matrix, const kiln_tensor *scales,
                  int scale_rows, int64_t batch, int64_t first_row, int64_t column) {
  for (int64_t i = 0, row = first_row; i < rows; i++, row++) {
    int64_t columns = row < matrix->shape[1] ? matrix->shape[2] - column : 0;
    int64_t start = batch * matrix->strides[0] + row * matrix->strides[1] + column * matrix->strides[2];
    double scale = 1;
    if (columns && kiln_tensor_present(scales))
      scale = kiln_tensor_get(scales,
                              row / scale_rows * scales->strides[0] + column / GEMM_SCALE_BLOCK * scales->strides[1]);
    for (int j = 0; j < TILE; j++)
      tile[i][j] = j < columns ? scale * kiln_tensor_get(matrix, start + j * matrix->strides[2]) : 0;
  }
}

static void multiply(tiles *t, int product, int64_t rows, int64_t depth) {
  for (int i = 0; i < rows; i++) {
    for (int k = 0; k < depth; k += UNROLLED) {
      double a0 = t->a[i][k], a1 = t->a[i][k + 1], a2 = t->a[i][k + 2], a3 = t->a[i][k + 3];
      for (int j = 0; j < TILE; j++)
        t->sums[product][i][j] += a0 * t->b[k][j] + a1 * t->b[k + 1][j] + a2 * t->b[k + 2][j] + a3 * t->b[k + 3][j];
    }
  }
}

static kiln_status compute_tile(void *data, int64_t index) {
  const work *w = data;
  const kiln_gemm_args *args = kiln_call_args(w->call);
  int64_t m = w->call->size[GEMM_M], n = w->call->size[GEMM_N], k = w->call->size[GEMM_K];
  int64_t tiles_m = kiln_ceil_div(m, TILE), tiles_n = kiln_ceil_div(n, TILE);
  int64_t batch = index / tiles_m / tiles_n, row = index % tiles_m * TILE, column = index / tiles_m % tiles_n * TILE;
  int64_t rows = kiln_min(TILE, m - row), columns = kiln_min(TILE, n - column);

  tiles *t = calloc(1, sizeof *t);
  if (!t) return KILN_NO_MEMORY();
  for (int64_t first = 0; first < k; first += TILE) {
    int64_t depth = kiln_round_up(kiln_min(TILE, k - first), UNROLLED);
    widen(t->a, rows, &args->a, &args->block_scale_a, 1, batch, row, first);
    for (int product = 0; product <= kiln_tensor_present(&args->b_up); product++) {
      widen(t->b, depth, product ? &args->b_up : &args->b, &args->block_scale_b, GEMM_SCALE_BLOCK, batch, first,
            column);
      multiply(t, product, rows, depth);
    }
  }
  for (int i = 0; i < rows; i++) {
    for (int j = 0; j < columns; j++)
      kiln_program_run(&w->program, batch, row + i, column + j, (double[]){t->sums[0][i][j], t->sums[1][i][j]});
  }
  free(t);
  return KILN_OK;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  work w = {.call = call};
  KILN_TRY(kiln_program_build(&w.program, kiln_call_args(call)));
  int64_t count =
      call->size[GEMM_B] * kiln_ceil_div(call->size[GEMM_M], TILE) * kiln_ceil_div(call->size[GEMM_N], TILE);
  return kiln_parallel_for(count, kiln_threads_for(kiln_call_flops(call)), compute_tile, &w);
}

const kiln_family kiln_gemm_cpu = {
    .name = "gemm_cpu", .operation = &kiln_gemm_operation, .tier = KILN_TIER_CPU, .run = run};
