/* The two ways to fill the stages of the mma.sync GEMM. With cp.async, all threads copy chunks of 16 bytes, and swizzle
 * them themselves. Under TMA_LOADS, a few ask for whole boxes; but TMA cannot gather, so a gathered a is copied. */
#ifndef KILN_OPS_GEMM_MMA_LOADS_CUH
#define KILN_OPS_GEMM_MMA_LOADS_CUH

#include "ops/gemm/boxes.cuh"
#include "ops/gemm/mma_block.cuh"
#include "ptx/copy.cuh"

enum {
  CHUNK_BYTES = 16,
  CHUNK = CHUNK_BYTES / OPERAND_BYTES,
  A_PASSES = ((A_TRANSPOSED ? BOX_BYTES : A_BYTES) / CHUNK_BYTES - 1) / THREADS + 1,
  BOXES_OF_A = GATHER ? 0 : A_BOXES, /* that TMA loads */
  BOXES = BOXES_OF_A + PRODUCTS * B_BOXES,
  ALL_SLICES = -1
};
STATIC_ASSERT((int)BOXES <= WARPS, "each box has a warp");

DEVICE bool is_gathered(int operand) { return operand == A && GATHER; }
DEVICE bool is_copied(int operand) { return !TMA_LOADS || is_gathered(operand); }

/* The box of each stage that a warp loads, if this is the thread that asks for it. */
typedef struct {
  bool asks;
  int offset;
  source from;
} own_box;

/* What a thread needs to load a tile's operands. */
typedef struct {
  place at;
  int next_k, end_k;
  const char *from[OPERANDS]; /* its chunk of its first row, at K = 0 */
  i64 picked[A_PASSES];       /* the indices of its rows of a gathered a */
  own_box box;
} feed;

/* ---- cp.async. The threads cover a box in passes of whole rows. ---- */

DEVICE int pass_rows(int operand) { return THREADS * CHUNK_BYTES / box_width(operand); }
DEVICE int own_row(int operand) { return (int)((u32)thread_index() * CHUNK_BYTES / box_width(operand)); }
DEVICE int own_column(int operand) { return (int)((u32)thread_index() * CHUNK % (box_width(operand) / OPERAND_BYTES)); }

DEVICE int first_line(place at, int operand) { return operand == A ? at.row : at.column; }

DEVICE int lines_inside(const gemm_order *order, place at, int operand) {
  return min_int((operand == A ? row_end(order, at) : order->n) - first_line(at, operand), lines_of(operand));
}

/* A chunk costs far fewer instructions if it is known to be either wholly inside its row or wholly outside. */
DEVICE int bytes_present(int elements) {
  if (WHOLE_CHUNKS) return elements > 0 ? CHUNK_BYTES : 0;
  return min_int(max_int(elements, 0), CHUNK) * OPERAND_BYTES;
}

/* Asks for the indices of the rows from `first` on. They are looked at only when they are used, so this never waits. */
DEVICE void pick_rows(const gemm_integers *indices, feed *f, int first) {
  UNROLL for (int pass = 0; pass < A_PASSES; pass++) {
    int position = max_int(min_int(first + own_row(A) + pass * pass_rows(A), f->at.end - 1), 0);
    f->picked[pass] = load_integer(indices->data, INDEX_DTYPE, position * indices->step);
  }
}

DEVICE const char *own_start(const gemm_stored *stored, place at, int operand) {
  i64 row = is_gathered(operand) ? 0 : own_row(operand) + (is_transposed(operand) ? 0 : first_line(at, operand));
  i64 column = own_column(operand) + (is_transposed(operand) ? first_line(at, operand) : 0);
  return stored->data + at.batch * stored->batch + row * stored->pitch + column * OPERAND_BYTES;
}

/* Whatever is outside the operand, the group or the block's share of K becomes zeros, and is not read. */
DEVICE void copy_pass(const gemm_mma_params *p, const feed *f, u8 *first_chunk, int operand, int pass) {
  bool transposed = is_transposed(operand);
  int down = pass * pass_rows(operand), row = own_row(operand) + down, k = f->next_k;
  int lines = lines_inside(&p->common.order, f->at, operand);
  if (box_rows(operand) < pass_rows(operand) && row >= box_rows(operand)) return;

  bool inside = transposed ? k + row < f->end_k && (RAGGED != GEMM_RAGGED_K || k + row >= f->at.begin) : row < lines;
  int rows_on = down + (transposed ? k : 0);
  if (is_gathered(operand)) {
    inside = inside && (u64)f->picked[pass] < (u64)p->common.gather.rows;
    rows_on = inside ? (int)f->picked[pass] : 0;
  }
  const char *from =
      f->from[operand] + rows_on * p->operands[operand].pitch + (transposed ? 0 : (i64)k * OPERAND_BYTES);
  u8 *to = first_chunk + down * box_width(operand);
  UNROLL for (int box = 0; box < box_count(operand); box++) {
    int present = bytes_present((transposed ? lines - box * GEMM_SLAB : f->end_k - k) - own_column(operand));
    copy_async_padded(to + box * BOX_BYTES, from + box * GEMM_WIDTH, inside ? present : 0);
  }
}

/* ---- TMA. Asking for a box holds a warp up, and all wait for the slowest, so each box has a warp of its own. ---- */

DEVICE void prepare_boxes(const gemm_params *p, storage *shared) {
  prefetch_operand_maps(p);
  for (int stage = 0; stage < STAGES; stage++) barrier_init(&shared->full[stage], BOXES);
  barrier_init_fence();
}

DEVICE own_box find_box(const gemm_params *p, place at) {
  int number = warp_uniform(thread_index() / WARP), of_b = min_int(number, BOXES - 1) - BOXES_OF_A;
  int operand = of_b < 0 ? A : B + of_b / B_BOXES, within = of_b < 0 ? number : of_b % B_BOXES;
  source from = operand == A ? source_a(p, at) : source_b(p, at, operand - B);
  from.row += within * GEMM_SLAB;
  if (from.transposed) from.bytes = BOX_BYTES;
  own_box found = {number < BOXES && thread_index() % WARP == 0, start_in_stage(operand) + within * BOX_BYTES, from};
  return found;
}

DEVICE void load_box(const own_box *box, u8 *stage, int k, mbarrier *full) {
  const source *from = &box->from;
  barrier_expect(full, from->bytes);
  tma_load_3d(stage + box->offset, from->map, full, from->transposed ? from->row : k, from->transposed ? k : from->row,
              from->batch);
}

/* ---- Either ---- */

/* Loads disturb the tensor cores least if they take turns among the slices. Those that the very next step waits for
 * cannot be put off. */
DEVICE bool is_due(int slice, int turn) { return slice == ALL_SLICES || slice == (STAGES == 2 ? 0 : turn % SLICES); }

/* Starts the loads of the feed's next step: all of them, or those that go with the products of one slice. */
DEVICE void start_loads(const gemm_mma_params *p, feed *f, storage *shared, int stage, int slice) {
  if (TMA_LOADS && is_due(slice, 0) && f->box.asks && f->next_k < f->end_k)
    load_box(&f->box, shared->stages[stage].operands, mapped_k(f->at, f->next_k), &shared->full[stage]);
  int turn = 0;
  UNROLL for (int operand = A; operand < OPERANDS; operand++) {
    int own = offset_in_ring(stage, swizzle(thread_index() * CHUNK_BYTES, box_width(operand)));
    UNROLL for (int pass = 0; pass * pass_rows(operand) < box_rows(operand); pass++, turn++) {
      if (is_copied(operand) && is_due(slice, turn))
        copy_pass(p, f, (u8 *)shared->stages + own + start_in_stage(operand), operand, pass);
    }
  }
  if (slice != ALL_SLICES && slice != SLICES - 1) return;
  if (is_copied(A)) copy_commit();
  f->next_k += TILE_K;
  if (GATHER && A_TRANSPOSED) pick_rows(&p->common.gather.indices, f, f->next_k);
}

/* Starts to fill all stages but the last with a tile's first steps. */
DEVICE void open_feed(const gemm_mma_params *p, feed *f, storage *shared, place at) {
  const gemm_order *order = &p->common.order;
  f->at = at;
  f->next_k = step_start(order, at, step_boundary(order, at, 0));
  f->end_k = min_int(step_start(order, at, step_boundary(order, at, 1)), order->k);
  UNROLL for (int operand = A; operand < OPERANDS; operand++) {
    f->from[operand] = own_start(&p->operands[operand], at, operand);
  }
  if (TMA_LOADS) f->box = find_box(&p->common, at);
  if (GATHER) pick_rows(&p->common.gather.indices, f, A_TRANSPOSED ? f->next_k : at.row);
  ROLLED for (int stage = 0; stage < STAGES - 1; stage++) start_loads(p, f, shared, stage, ALL_SLICES);
}

/* Waits for the oldest stage, and for all warps to be done with the one before. `parities` has a bit for each. */
DEVICE void await_stage(storage *shared, int stage, u32 *parities) {
  if (is_copied(A)) copy_wait(STAGES - 2);
  if (TMA_LOADS) {
    barrier_wait(&shared->full[stage], *parities >> stage & 1);
    *parities ^= 1U << stage;
  }
  block_sync();
}

/* After a tile's last step, this frees every stage. */
DEVICE void close_feed(void) {
  if (is_copied(A)) copy_wait(0);
  block_sync();
}

#endif
