/* LayerNorm in any strides and width: a row to a block, which reads it three times.
 * Values are taken relative to the row's first, so that a large common offset costs no digits. */
#include "ops/layernorm/params.cuh"
#include "ptx/element.cuh"
#include "ptx/reduce.cuh"

typedef struct {
  float mean_partials[THREADS / WARP], variance_partials[THREADS / WARP];
} storage;
STATIC_ASSERT(sizeof(storage) <= SHARED_BYTES, "shared memory");

DEVICE float get(const strided_rows *rows, int dtype, i64 start, i64 i, float if_absent) {
  return dtype == ABSENT ? if_absent : load_float(rows->data, dtype, start + i * rows->step);
}

DEVICE float input(const layernorm_general_params *p, i64 x, i64 residual, i64 i) {
  return get(&p->x, X_DTYPE, x, i, 0) + get(&p->residual, RESIDUAL_DTYPE, residual, i, 0);
}

DEVICE void normalize_row(const layernorm_general_params *p, i64 row) {
  storage *shared = (storage *)shared_memory();
  i64 x = strided_offset(&p->x.starts, row), residual = strided_offset(&p->residual.starts, row);
  float origin = input(p, x, residual, 0), total = 0, squares = 0;

  for (i64 i = thread_index(); i < p->width; i += THREADS) total += input(p, x, residual, i) - origin;
  float mean = threads_sum(total, THREADS, shared->mean_partials) / (float)p->width;
  for (i64 i = thread_index(); i < p->width; i += THREADS) {
    float centred = input(p, x, residual, i) - origin - mean;
    squares += centred * centred;
  }
  float scale = 1 / sqrtf(threads_sum(squares, THREADS, shared->variance_partials) / (float)p->width + p->eps);

  bool valid = !MASKED || p->mask[strided_offset(&p->mask_layout, row)];
  i64 out = strided_offset(&p->out.starts, row), sum = strided_offset(&p->sum.starts, row);
  for (i64 i = thread_index(); i < p->width; i += THREADS) {
    float value = input(p, x, residual, i);
    float result =
        (value - origin - mean) * scale * get(&p->weight, WEIGHT_DTYPE, 0, i, 1) + get(&p->bias, BIAS_DTYPE, 0, i, 0);
    if (SUM_DTYPE != ABSENT) store_float(p->sum.data, SUM_DTYPE, sum + i * p->sum.step, value);
    store_float(p->out.data, OUT_DTYPE, out + i * p->out.step, valid ? result : 0);
  }
}

KERNEL(layernorm_general, layernorm_general_params) {
  await_previous_kernel();
  for (i64 row = block_index(); row < params.rows; row += block_count()) normalize_row(&params, row);
}
