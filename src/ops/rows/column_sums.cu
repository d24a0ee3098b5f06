/* Sums rows of partial sums in a fixed order. A block takes a warp's width of columns of one output, and its warps take
 * turns at the rows. */
#include "ops/rows/params.cuh"
#include "ptx/element.cuh"

enum { WARPS = THREADS / WARP, BATCH = 8 };
STATIC_ASSERT(THREADS * sizeof(float) <= SHARED_BYTES, "shared memory");

DEVICE void sum_strip(const column_sums_params *p, int which, int dtype, int strip) {
  float *of_thread = (float *)shared_memory();
  int thread = thread_index();
  i64 column = (i64)strip * WARP + thread % WARP;
  const float *partials = (const float *)p->partials[which].data + min_i64(column, p->width - 1);
  float sum = 0;
  for (i64 first = thread / WARP; first < p->count; first += (i64)BATCH * WARPS) {
    float values[BATCH];
    UNROLL for (int i = 0; i < BATCH; i++) {
      i64 row = first + (i64)i * WARPS;
      values[i] = row < p->count ? partials[row * p->partials[which].pitch] : 0;
    }
    UNROLL for (int i = 0; i < BATCH; i++) sum += values[i];
  }
  of_thread[thread] = sum;
  block_sync();
  if (thread >= WARP || column >= p->width) return;
  UNROLL for (int warp = 1; warp < WARPS; warp++) sum += of_thread[warp * WARP + thread];
  store_float(p->outputs[which].data, dtype, column * p->outputs[which].step, sum);
}

KERNEL(column_sums, column_sums_params) {
  await_previous_kernel();
  int strips = (int)((params.width + WARP - 1) / WARP);
  if (block_index() < strips)
    sum_strip(&params, 0, FIRST_DTYPE, block_index());
  else
    sum_strip(&params, 1, SECOND_DTYPE, block_index() - strips);
}
