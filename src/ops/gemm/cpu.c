/* A tile of the result to a task. Operands are widened a tile at a time, so any dtype and stride runs at one speed. */
#include "base/integer.h"
#include "base/system.h"
#include "ops/activation.h"
#include "ops/gemm/gemm.h"

#include <stdlib.h>

enum { TILE = 64, UNROLLED = 4 };

typedef struct {
  double a[TILE][TILE], b[TILE][TILE], sums[TILE][TILE];
} tiles;

static int64_t offset_of(const kiln_tensor *matrix, int64_t batch, int64_t row, int64_t column) {
  return batch * matrix->strides[0] + row * matrix->strides[1] + column * matrix->strides[2];
}

/* Fills the first `rows` rows of a tile, with zeros for what lies outside the matrix. */
static void widen(double tile[TILE][TILE], int64_t rows, const kiln_tensor *matrix, int64_t batch, int64_t row,
                  int64_t column) {
  for (int i = 0; i < rows; i++) {
    int64_t columns = row + i < matrix->shape[1] ? matrix->shape[2] - column : 0;
    for (int j = 0; j < TILE; j++)
      tile[i][j] = j < columns ? kiln_tensor_get(matrix, offset_of(matrix, batch, row + i, column + j)) : 0;
  }
}

static void multiply(tiles *t, int64_t rows, int64_t depth) {
  for (int i = 0; i < rows; i++) {
    for (int k = 0; k < depth; k += UNROLLED) {
      double a0 = t->a[i][k], a1 = t->a[i][k + 1], a2 = t->a[i][k + 2], a3 = t->a[i][k + 3];
      for (int j = 0; j < TILE; j++)
        t->sums[i][j] += a0 * t->b[k][j] + a1 * t->b[k + 1][j] + a2 * t->b[k + 2][j] + a3 * t->b[k + 3][j];
    }
  }
}

static void finish(const kiln_gemm_args *args, int64_t batch, int64_t row, int64_t column, double sum) {
  double value = args->alpha * sum;
  if (kiln_tensor_present(&args->bias)) value += kiln_tensor_get(&args->bias, column * args->bias.strides[0]);
  value = kiln_activate((kiln_activation)args->activation, value);
  if (kiln_tensor_present(&args->c))
    value += args->beta * kiln_tensor_get(&args->c, offset_of(&args->c, batch, row, column));
  kiln_tensor_set(&args->out, offset_of(&args->out, batch, row, column), value);
}

static kiln_status compute_tile(void *data, int64_t index) {
  const kiln_call *call = data;
  const kiln_gemm_args *args = kiln_call_args(call);
  int64_t m = call->size[GEMM_M], n = call->size[GEMM_N], k = call->size[GEMM_K];
  int64_t tiles_m = kiln_ceil_div(m, TILE), tiles_n = kiln_ceil_div(n, TILE);
  int64_t batch = index / tiles_m / tiles_n, row = index % tiles_m * TILE, column = index / tiles_m % tiles_n * TILE;
  int64_t rows = kiln_min(TILE, m - row), columns = kiln_min(TILE, n - column);

  tiles *t = calloc(1, sizeof *t);
  if (!t) return KILN_NO_MEMORY();
  for (int64_t first = 0; first < k; first += TILE) {
    int64_t depth = kiln_round_up(kiln_min(TILE, k - first), UNROLLED);
    widen(t->a, rows, &args->a, batch, row, first);
    widen(t->b, depth, &args->b, batch, first, column);
    multiply(t, rows, depth);
  }
  for (int i = 0; i < rows; i++) {
    for (int j = 0; j < columns; j++) finish(args, batch, row + i, column + j, t->sums[i][j]);
  }
  free(t);
  return KILN_OK;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  int64_t count =
      call->size[GEMM_B] * kiln_ceil_div(call->size[GEMM_M], TILE) * kiln_ceil_div(call->size[GEMM_N], TILE);
  return kiln_parallel_for(count, kiln_threads_for(kiln_call_flops(call)), compute_tile, (void *)call);
}

const kiln_family kiln_gemm_cpu = {
    .name = "gemm_cpu", .operation = &kiln_gemm_operation, .tier = KILN_TIER_CPU, .run = run};
