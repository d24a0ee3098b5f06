/* Sums rows of partial sums in a fixed order. A block takes a strip of columns of one output. Its threads form groups
 * that each span the strip, and take turns at the rows. */
#include "ops/rows/params.cuh"
#include "ptx/copy.cuh"
#include "ptx/element.cuh"

STATIC_ASSERT(sizeof(float[THREADS][FOLD_VECTOR]) <= SHARED_BYTES, "shared memory");

DEVICE void sum_strip(const column_sums_params *p, int which, int dtype, int strip) {
  float *of_group = (float *)shared_memory(), sums[FOLD_VECTOR] = {0};
  int thread = thread_index(), groups = THREADS >> p->lane_bits, columns = FOLD_VECTOR << p->lane_bits;
  i64 first_column = (i64)strip * columns, pitch = p->partials[which].pitch;
  i64 column = first_column + (thread * FOLD_VECTOR & (columns - 1));
  ROLLED for (int first = thread >> p->lane_bits; first < p->count && column < p->width; first += SUM_BATCH * groups) {
    float values[SUM_BATCH][FOLD_VECTOR] = {{0}};
    UNROLL for (int i = 0; i < SUM_BATCH; i++) {
      int row = first + i * groups;
      if (row < p->count) load_floats(values[i], p->partials[which].data, F32, row * pitch + column, FOLD_VECTOR);
    }
    start_loads_here(pitch < 0);
    UNROLL for (int i = 0; i < SUM_BATCH; i++) { UNROLL for (int j = 0; j < FOLD_VECTOR; j++) sums[j] += values[i][j]; }
  }
  store_floats(of_group, F32, (i64)thread * FOLD_VECTOR, sums, FOLD_VECTOR);
  block_sync();
  ROLLED for (int i = thread; i < columns && first_column + i < p->width; i += THREADS) {
    float parts[MOST_GROUPS];
    UNROLL for (int group = 0; group < MOST_GROUPS; group++) parts[group] =
        group < groups ? of_group[group * columns + i] : 0;
    float sum = 0;
    UNROLL for (int group = 0; group < MOST_GROUPS; group += 2) sum += parts[group] + parts[group + 1];
    store_float(p->outputs[which].data, dtype, (first_column + i) * p->outputs[which].step, sum);
  }
}

KERNEL(column_sums, column_sums_params) {
  await_previous_kernel();
  if (block_index() < params.strips)
    sum_strip(&params, 0, FIRST_DTYPE, block_index());
  else
    sum_strip(&params, 1, SECOND_DTYPE, block_index() - params.strips);
}
