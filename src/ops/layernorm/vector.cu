/* LayerNorm with each row read once, in 16-byte vectors, and held in the registers of ROW_THREADS threads.
 * Values are taken relative to the row's first, so that a large common offset costs no digits. */
#include "ops/layernorm/params.cuh"
#include "ptx/element.cuh"
#include "ptx/reduce.cuh"

enum { VECTOR = 16 / SIZE_OF(X_DTYPE), SWEEP = ROW_THREADS * VECTOR, VECTORS = (WIDTH + SWEEP - 1) / SWEEP };

typedef struct {
  float mean_partials[THREADS / WARP], variance_partials[THREADS / WARP];
} storage;
STATIC_ASSERT(sizeof(storage) <= SHARED_BYTES, "shared memory");

DEVICE int column_of(int v) { return v * SWEEP + thread_index() % ROW_THREADS * VECTOR; }
DEVICE bool inside(int v) { return (v + 1) * SWEEP <= WIDTH || column_of(v) < WIDTH; }

/* Loads x + residual. A vector past the end repeats the row's last, so that no load waits behind a branch. */
DEVICE void load_row(const layernorm_vector_params *p, i64 row, float values[VECTORS][VECTOR]) {
  UNROLL for (int v = 0; v < VECTORS; v++) {
    int column = inside(v) ? column_of(v) : WIDTH - VECTOR;
    load_floats(values[v], p->x, X_DTYPE, row * p->x_pitch + column, VECTOR);
    if (RESIDUAL_DTYPE == ABSENT) continue;
    float residual[VECTOR];
    load_floats(residual, p->residual, RESIDUAL_DTYPE, row * p->residual_pitch + column, VECTOR);
    UNROLL for (int i = 0; i < VECTOR; i++) values[v][i] += residual[i];
  }
}

DEVICE float first_value(const layernorm_vector_params *p, i64 row) {
  float value = load_float(p->x, X_DTYPE, row * p->x_pitch);
  return RESIDUAL_DTYPE == ABSENT ? value : value + load_float(p->residual, RESIDUAL_DTYPE, row * p->residual_pitch);
}

/* The row's mean of (value - origin - shift), or of its square. */
DEVICE float row_mean(float values[VECTORS][VECTOR], float origin, float shift, bool square, float *partials) {
  float total = 0;
  UNROLL for (int v = 0; v < VECTORS; v++) {
    float part = 0;
    UNROLL for (int i = 0; i < VECTOR; i++) {
      float centred = values[v][i] - origin - shift;
      part += square ? centred * centred : centred;
    }
    total += inside(v) ? part : 0;
  }
  return threads_sum(total, ROW_THREADS, partials) * (1.0F / WIDTH);
}

KERNEL(layernorm_vector, layernorm_vector_params) {
  await_previous_kernel();
  storage *shared = (storage *)shared_memory();
  i64 wanted = (i64)block_index() * (THREADS / ROW_THREADS) + thread_index() / ROW_THREADS;
  i64 row = min_i64(wanted, params.rows - 1); /* spare threads still take part in the sums */

  float values[VECTORS][VECTOR];
  load_row(&params, row, values);
  float origin = first_value(&params, row);
  bool valid = !MASKED || params.mask[strided_offset(&params.mask_layout, row)];
  float mean = row_mean(values, origin, 0, false, shared->mean_partials);
  float scale = 1 / sqrtf(row_mean(values, origin, mean, true, shared->variance_partials) + params.eps);
  if (wanted != row) return;

  UNROLL for (int v = 0; v < VECTORS; v++) {
    if (!inside(v)) continue;
    float weight[VECTOR], bias[VECTOR], result[VECTOR];
    if (WEIGHT_DTYPE != ABSENT) load_floats(weight, params.weight, WEIGHT_DTYPE, column_of(v), VECTOR);
    if (BIAS_DTYPE != ABSENT) load_floats(bias, params.bias, BIAS_DTYPE, column_of(v), VECTOR);
    UNROLL for (int i = 0; i < VECTOR; i++) {
      float value = (values[v][i] - origin - mean) * scale;
      if (WEIGHT_DTYPE != ABSENT) value *= weight[i];
      if (BIAS_DTYPE != ABSENT) value += bias[i];
      result[i] = valid ? value : 0;
    }
    if (SUM_DTYPE != ABSENT)
      store_floats(params.sum, SUM_DTYPE, row * params.sum_pitch + column_of(v), values[v], VECTOR);
    store_floats(params.out, OUT_DTYPE, row * params.out_pitch + column_of(v), result, VECTOR);
  }
}
