/* out = x / scale. A team of threads, which is part of a warp or several warps, takes a region of REGION_ROWS rows. It
 * reads the region twice, first for its largest magnitude, and counts on the cache for the second time. A thread moves
 * VECTOR elements at once.
 *
 * For one scale over the whole tensor, the regions only share out the work. A first launch leaves each block's largest
 * magnitude in scratch memory, and a second applies the largest of those. */
#include "ops/quantize/params.cuh"
#include "ptx/element.cuh"
#include "ptx/reduce.cuh"

/* Threads along a row. A region of many rows is 128 wide. */
enum { ACROSS = REGION_ROWS > 1 ? 16 : TEAM, DOWN = TEAM / ACROSS };

/* A thread's first element, and the region's far edges. */
typedef struct {
  i64 row, column, end_row, end_column;
} share;

DEVICE share share_of(const quantize_params *params, i64 region) {
  int member = thread_index() % TEAM;
  i64 row = region / params->regions_across * REGION_ROWS,
      column = region % params->regions_across * params->region_columns;
  share own = {row + member / ACROSS, column + member % ACROSS * VECTOR, min_i64(row + REGION_ROWS, params->rows),
               min_i64(column + params->region_columns, params->columns)};
  return own;
}

DEVICE i64 offset_of(const quantize_matrix *matrix, i64 row, i64 column) {
  return row * matrix->row + (VECTOR > 1 ? column : column * matrix->column);
}

DEVICE void read(float *values, const quantize_matrix *x, i64 row, i64 column) {
  if (VECTOR > 1)
    load_floats(values, x->data, X_DTYPE, offset_of(x, row, column), VECTOR);
  else
    values[0] = load_float(x->data, X_DTYPE, offset_of(x, row, column));
}

DEVICE float measure(const quantize_params *params, share own) {
  float largest = 0, values[VECTOR];
  for (i64 row = own.row; row < own.end_row; row += DOWN) {
    for (i64 column = own.column; column < own.end_column; column += ACROSS * VECTOR) {
      read(values, &params->x, row, column);
      UNROLL for (int i = 0; i < VECTOR; i++) largest = fmaxf(largest, fabsf(values[i]));
    }
  }
  return largest;
}

DEVICE void apply(const quantize_params *params, share own, float scale) {
  float inverse = 1 / scale, values[VECTOR];
  for (i64 row = own.row; row < own.end_row; row += DOWN) {
    for (i64 column = own.column; column < own.end_column; column += ACROSS * VECTOR) {
      read(values, &params->x, row, column);
      UNROLL for (int i = 0; i < VECTOR; i++) values[i] *= inverse;
      if (VECTOR > 1)
        store_floats(params->out.data, OUT_DTYPE, offset_of(&params->out, row, column), values, VECTOR);
      else
        store_float(params->out.data, OUT_DTYPE, offset_of(&params->out, row, column), values[0]);
    }
  }
}

/* Over each aligned run of `threads`. The whole block takes part. */
DEVICE float largest_among(float value, int threads) {
  if (threads <= WARP) return lanes_max(value, threads);
  float *partials = (float *)shared_memory();
  int warps = threads / WARP, thread = thread_index();
  value = lanes_max(value, WARP);
  block_sync();
  if (thread % WARP == 0) partials[thread / WARP] = value;
  block_sync();
  return lanes_max(partials[thread / threads * warps + thread % warps], warps);
}

DEVICE float scale_for(float largest) { return fmaxf(largest / largest_fp8(OUT_DTYPE), float_from_bits(0x00800000)); }

DEVICE float scale_of_whole(const quantize_params *params) {
  float largest = 0;
  for (int block = thread_index(); block < block_count(); block += THREADS)
    largest = fmaxf(largest, params->largest[block]);
  float scale = scale_for(largest_among(largest, THREADS));
  if (block_index() == 0 && thread_index() == 0) store_float(params->scale.data, F32, 0, scale);
  return scale;
}

KERNEL(quantize, quantize_params) {
  await_previous_kernel();
  float largest = 0, scale = PASS == QUANTIZE_APPLY ? scale_of_whole(&params) : 0;
  for (i64 first = (i64)block_index() * (THREADS / TEAM); first < params.regions;
       first += (i64)block_count() * (THREADS / TEAM)) {
    i64 region = first + thread_index() / TEAM;
    share own = share_of(&params, region);
    if (PASS == QUANTIZE_MEASURE) largest = fmaxf(largest, measure(&params, own));
    if (PASS == QUANTIZE_REGIONS) {
      scale = scale_for(largest_among(measure(&params, own), TEAM));
      i64 at = region / params.regions_across * params.scale.row + region % params.regions_across * params.scale.column;
      if (region < params.regions && thread_index() % TEAM == 0) store_float(params.scale.data, F32, at, scale);
    }
    if (PASS != QUANTIZE_MEASURE) apply(&params, own, scale);
  }
  if (PASS != QUANTIZE_MEASURE) return;
  largest = largest_among(largest, THREADS);
  if (thread_index() == 0) params.largest[block_index()] = largest;
}
