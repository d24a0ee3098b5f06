/* An activation of rows that hold their own gates and, with a GRAD_DTYPE, its gradients. Absent arrays have no dtype.
 *
 * A warp takes a row, and a lane VECTOR neighbouring columns in each of RUNS runs at a time, all loaded before the
 * first is used. Rows go from the last to the first, since the product before has left its last ones in L2. */
#include "ops/activation.cuh"
#include "ops/moe_activation/params.cuh"
#include "ptx/reduce.cuh"

enum { WARPS = THREADS / WARP, RUN = WARP * VECTOR, RUNS = 2 };

/* One run's values. Without gates, `up` is 1. */
typedef struct {
  float gate[VECTOR], up[VECTOR];
} halves;

DEVICE void read(float *values, const activated_array *from, int dtype, i64 row, i64 column, int count) {
  if (VECTOR > 1) load_floats(values, from->data, dtype, row * from->pitch + column, count);
  UNROLL for (int i = 0; VECTOR == 1 && i < count; i++) values[i] =
      load_float(from->data, dtype, row * from->pitch + (column + i) * from->step);
}

DEVICE void write(const activated_array *to, int dtype, i64 row, i64 column, const float *values, int count) {
  if (VECTOR > 1) store_floats(to->data, dtype, row * to->pitch + column, values, count);
  UNROLL for (int i = 0; VECTOR == 1 && i < count; i++)
      store_float(to->data, dtype, row * to->pitch + (column + i) * to->step, values[i]);
}

DEVICE void read_pre(halves *own, const activated_params *p, i64 row, i64 column) {
  float pairs[2 * VECTOR];
  if (PRE_LAYOUT == GATES_INTERLEAVED) read(pairs, &p->pre, PRE_DTYPE, row, 2 * column, 2 * VECTOR);
  if (PRE_LAYOUT != GATES_INTERLEAVED) read(own->gate, &p->pre, PRE_DTYPE, row, column, VECTOR);
  if (PRE_LAYOUT == GATES_FIRST) read(own->up, &p->pre, PRE_DTYPE, row, p->columns + column, VECTOR);
  UNROLL for (int i = 0; i < VECTOR; i++) {
    if (PRE_LAYOUT == GATES_INTERLEAVED) own->gate[i] = pairs[2 * i], own->up[i] = pairs[2 * i + 1];
    if (PRE_LAYOUT == UNGATED) own->up[i] = 1;
  }
}

DEVICE void write_wide(const activated_params *p, i64 row, i64 column, const halves *own) {
  float pairs[2 * VECTOR];
  UNROLL for (int i = 0; i < VECTOR; i++) pairs[2 * i] = own->gate[i], pairs[2 * i + 1] = own->up[i];
  if (WIDE_LAYOUT == GATES_INTERLEAVED) write(&p->wide, WIDE_DTYPE, row, 2 * column, pairs, 2 * VECTOR);
  if (WIDE_LAYOUT != GATES_INTERLEAVED) write(&p->wide, WIDE_DTYPE, row, column, own->gate, VECTOR);
  if (WIDE_LAYOUT == GATES_FIRST) write(&p->wide, WIDE_DTYPE, row, p->columns + column, own->up, VECTOR);
}

/* Stores a run's results, and gives its share of the row's sum. A row outside every group has zeros for inputs. */
DEVICE float finish(const activated_params *p, i64 row, i64 column, halves own, const float *grads, float weight,
                    bool in_a_group) {
  float postact[VECTOR], sum = 0;
  UNROLL for (int i = 0; i < VECTOR; i++) {
    float gate = in_a_group ? own.gate[i] : 0, up = in_a_group ? own.up[i] : 0;
    float open = PRECISE ? activate(ACTIVATION, gate) : fast_activate(ACTIVATION, gate);
    postact[i] = open * up * weight;
    if (!GRAD_DTYPE) continue;
    float grad = in_a_group ? grads[i] : 0;
    float slope = PRECISE ? activation_slope(ACTIVATION, gate) : fast_activation_slope(ACTIVATION, gate);
    sum += open * up * grad;
    own.gate[i] = grad * weight * up * slope, own.up[i] = grad * weight * open;
  }
  if (POSTACT_DTYPE) write(&p->postact, POSTACT_DTYPE, row, column, postact, VECTOR);
  if (WIDE_DTYPE) write_wide(p, row, column, &own);
  return sum;
}

DEVICE void activate_row(const activated_params *p, i64 row, bool in_a_group) {
  int lane = thread_index() % WARP;
  float weight = WEIGHT_DTYPE && in_a_group ? load_float(p->weights.data, WEIGHT_DTYPE, row * p->weights.pitch) : 1;
  float sum = 0;
  ROLLED for (i64 column = lane * VECTOR; column < p->columns; column += RUNS * RUN) {
    halves own[RUNS];
    float grads[RUNS][VECTOR];
    UNROLL for (int run = 0; run < RUNS; run++) {
      i64 inside = min_i64(column + run * RUN, p->columns - VECTOR);
      read_pre(&own[run], p, row, inside);
      if (GRAD_DTYPE) read(grads[run], &p->grad_out, GRAD_DTYPE, row, inside, VECTOR);
    }
    UNROLL for (int run = 0; run < RUNS; run++) {
      if (column + run * RUN < p->columns)
        sum += finish(p, row, column + run * RUN, own[run], grads[run], weight, in_a_group);
    }
  }
  if (!GRAD_DTYPE) return;
  sum = lanes_sum(sum, WARP);
  if (lane == 0 && p->sums.data) ((float *)p->sums.data)[row * p->sums.pitch] = sum;
}

KERNEL(moe_activation, activated_params) {
  await_previous_kernel();
  /* The groups reach from the first offset to the largest, which one of the lanes has. */
  i64 first = 0, end = 0;
  for (i64 i = thread_index() % WARP; OFFSET_DTYPE && i < params.offset_count; i += WARP) {
    first = load_integer(params.offsets.data, OFFSET_DTYPE, 0);
    i64 offset = load_integer(params.offsets.data, OFFSET_DTYPE, i * params.offsets.pitch);
    if (offset > end) end = offset;
  }
  i64 row = params.rows - 1 - (i64)block_index() * WARPS - thread_index() / WARP;
  ROLLED for (; row >= 0; row -= (i64)block_count() * WARPS)
      activate_row(&params, row, !OFFSET_DTYPE || warp_ballot(row >= first && row < end));
}
