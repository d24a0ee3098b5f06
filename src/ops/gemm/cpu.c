/* A tile of the result to a task. Operands are widened a tile at a time, so any dtype and stride runs at one speed. */
#include "base/integer.h"
#include "base/system.h"
#include "ops/gemm/params.cuh"
#include "ops/gemm/program.h"

#include <math.h>
#include <stdlib.h>

enum { TILE = 64, UNROLLED = 4 };
_Static_assert(GEMM_SCALE_BLOCK % TILE == 0, "a tile lies within one block of scales");

typedef struct {
  int64_t begin, end;
} range;

/* All of a dense call, or one group of a ragged one. */
typedef struct {
  const kiln_call *call;
  kiln_program program;
  range batches, rows, depth;
} work;

typedef struct {
  double a[TILE][TILE], b[TILE][TILE], sums[2][TILE][TILE];
} tiles;

static int64_t length_of(range r) { return r.end - r.begin; }
static range tile_from(int64_t begin, int64_t end) { return (range){begin, kiln_min(begin + TILE, end)}; }

typedef struct {
  const kiln_tensor *matrix, *scales;
  int scale_rows;    /* each scale covers a block of columns in this many rows */
  int gathered_axis; /* 1, 2, or 0 for none */
  const kiln_tensor *indices;
} operand;

/* The offset of a row (axis 1) or column (2), and whether the matrix has it. */
static bool find(const operand *from, int axis, int64_t position, int64_t *offset) {
  if (axis == from->gathered_axis) {
    double index = kiln_tensor_get(from->indices, position * kiln_tensor_step(from->indices));
    if (index < 0 || index >= (double)from->matrix->shape[axis]) return false;
    position = (int64_t)index;
  }
  *offset = position * from->matrix->strides[axis];
  return true;
}

/* Fills the first `count` rows of a tile, with zeros for what lies outside the ranges. */
static void widen(double tile[TILE][TILE], int64_t count, const operand *from, int64_t batch, range rows,
                  range columns) {
  int64_t offsets[TILE], start = 0;
  bool present[TILE];
  for (int j = 0; j < TILE; j++) present[j] = j < length_of(columns) && find(from, 2, columns.begin + j, &offsets[j]);
  for (int64_t i = 0, row = rows.begin; i < count; i++, row++) {
    bool inside = row < rows.end && find(from, 1, row, &start);
    start += batch * kiln_gemm_matrix(from->matrix).batch;
    double scale = 1;
    if (inside && kiln_tensor_present(from->scales))
      scale = kiln_tensor_get(from->scales, row / from->scale_rows * from->scales->strides[0] +
                                                columns.begin / GEMM_SCALE_BLOCK * from->scales->strides[1]);
    for (int j = 0; j < TILE; j++)
      tile[i][j] = inside && present[j] ? scale * kiln_tensor_get(from->matrix, start + offsets[j]) : 0;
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

static int64_t row_tiles(const work *w) { return kiln_ceil_div(length_of(w->rows), TILE); }
static int64_t column_tiles(const work *w) { return kiln_ceil_div(w->call->size[GEMM_N], TILE); }

static kiln_status compute_tile(void *data, int64_t index) {
  const work *w = data;
  const kiln_gemm_args *args = kiln_call_args(w->call);
  int64_t batch = w->batches.begin + index / row_tiles(w) / column_tiles(w);
  range rows = tile_from(w->rows.begin + index % row_tiles(w) * TILE, w->rows.end);
  range columns = tile_from(index / row_tiles(w) % column_tiles(w) * TILE, w->call->size[GEMM_N]);
  int ragged_axis = kiln_gemm_ragged(w->call) == GEMM_RAGGED_M ? 1 : 2;
  operand a = {&args->a, &args->block_scale_a, 1, kiln_tensor_present(&args->indices) ? ragged_axis : 0,
               &args->indices};

  tiles *t = calloc(1, sizeof *t);
  if (!t) return KILN_NO_MEMORY();
  for (int64_t first = w->depth.begin; first < w->depth.end; first += TILE) {
    range step = tile_from(first, w->depth.end);
    int64_t depth = kiln_round_up(length_of(step), UNROLLED);
    widen(t->a, length_of(rows), &a, batch, rows, step);
    for (int product = 0; product <= kiln_tensor_present(&args->b_up); product++) {
      operand b = {product ? &args->b_up : &args->b, &args->block_scale_b, GEMM_SCALE_BLOCK};
      widen(t->b, depth, &b, batch, step, columns);
      multiply(t, product, length_of(rows), depth);
    }
  }
  for (int i = 0; i < length_of(rows); i++) {
    for (int j = 0; j < length_of(columns); j++)
      kiln_program_run(&w->program, batch, rows.begin + i, columns.begin + j,
                       (double[]){t->sums[0][i][j], t->sums[1][i][j]});
  }
  free(t);
  return KILN_OK;
}

static kiln_status compute(work *w) {
  int64_t count = length_of(w->batches) * row_tiles(w) * column_tiles(w);
  double flops =
      2.0 * (double)(length_of(w->batches) * length_of(w->rows) * w->call->size[GEMM_N]) * (double)length_of(w->depth);
  return kiln_parallel_for(count, kiln_threads_for(flops), compute_tile, w);
}

static void clear_rows(const kiln_program *program, range rows) {
  for (int slot = 0; slot < program->store_count; slot++) {
    const kiln_tensor *out = program->stores[slot];
    for (int64_t row = rows.begin; row < rows.end; row++) {
      for (int64_t column = 0; column < out->shape[2]; column++)
        kiln_tensor_set(out, row * out->strides[1] + column * out->strides[2], 0);
    }
  }
}

static int64_t offset_within(const kiln_tensor *offsets, int64_t index, range bounds) {
  double offset = kiln_tensor_get(offsets, index * kiln_tensor_step(offsets));
  return (int64_t)fmin(fmax(offset, (double)bounds.begin), (double)bounds.end);
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  const kiln_gemm_args *args = kiln_call_args(call);
  work w = {call, .batches = {0, call->size[GEMM_B]}, .rows = {0, call->size[GEMM_M]},
            .depth = {0, call->size[GEMM_K]}};
  KILN_TRY(kiln_program_build(&w.program, args));
  if (!kiln_gemm_ragged(call)) return compute(&w);

  bool by_rows = kiln_gemm_ragged(call) == GEMM_RAGGED_M;
  range *group = by_rows ? &w.rows : &w.depth, rest = *group;
  rest.begin = offset_within(&args->offsets, 0, rest);
  if (by_rows) clear_rows(&w.program, (range){0, rest.begin});
  for (int64_t g = 0; g < call->size[GEMM_B]; g++, rest.begin = group->end) {
    w.batches = (range){g, g + 1};
    *group = (range){rest.begin, offset_within(&args->offsets, g + 1, rest)};
    KILN_TRY(compute(&w));
  }
  if (by_rows) clear_rows(&w.program, rest);
  return KILN_OK;
}

KILN_GEMM_FAMILIES(cpu, .tier = KILN_TIER_CPU, .run = run);
