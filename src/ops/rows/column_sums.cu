/* Sums rows of partial sums in a fixed order. A block takes a strip of 32 columns of one output. LANES threads span it,
 * and the block's groups of that many take turns at the rows. */
#include "ops/rows/params.cuh"
#include "ptx/copy.cuh"
#include "ptx/element.cuh"

enum { LANES = WARP / FOLD_VECTOR, GROUPS = THREADS / LANES, BATCH = 9 };
STATIC_ASSERT(sizeof(float[GROUPS][WARP]) <= SHARED_BYTES, "shared memory");

DEVICE void sum_strip(const column_sums_params *p, int which, int dtype, int strip) {
  float *of_group = (float *)shared_memory(), sums[FOLD_VECTOR] = {0};
  int thread = thread_index(), count = (int)p->count;
  i64 first_column = (i64)strip * WARP, pitch = p->partials[which].pitch;
  const float *partials = (const float *)p->partials[which].data + first_column + (i64)(thread % LANES) * FOLD_VECTOR;
  ROLLED for (int first = thread / LANES; first < count; first += BATCH * GROUPS) {
    float values[BATCH][FOLD_VECTOR] = {{0}};
    UNROLL for (int i = 0; i < BATCH; i++) {
      int row = first + i * GROUPS;
      if (row < count) load_floats(values[i], partials, F32, row * pitch, FOLD_VECTOR);
    }
    start_loads_here(pitch < 0);
    UNROLL for (int i = 0; i < BATCH * FOLD_VECTOR; i++) sums[i % FOLD_VECTOR] +=
        values[i / FOLD_VECTOR][i % FOLD_VECTOR];
  }
  store_floats(of_group, F32, (i64)thread * FOLD_VECTOR, sums, FOLD_VECTOR);
  block_sync();
  if (thread >= WARP || first_column + thread >= p->width) return;
  float halves[2] = {0, 0};
  UNROLL for (int group = 0; group < GROUPS; group++) halves[group % 2] += of_group[group * WARP + thread];
  store_float(p->outputs[which].data, dtype, (first_column + thread) * p->outputs[which].step, halves[0] + halves[1]);
}

KERNEL(column_sums, column_sums_params) {
  await_previous_kernel();
  int strips = (int)((params.width + WARP - 1) / WARP);
  if (block_index() < strips)
    sum_strip(&params, 0, FIRST_DTYPE, block_index());
  else
    sum_strip(&params, 1, SECOND_DTYPE, block_index() - strips);
}
