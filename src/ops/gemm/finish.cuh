/* From a warp's sums to its 16 rows of each slab of each result, by pieces of PIECE columns. Whoever includes
 * this first gives SLABS, the SLAB rows from one to the next, and a lane's SUMS in each.
 * A load here queues behind all that TMA has in flight, for microseconds. So as many pieces as the spare registers
 * hold, BATCH, are fetched together, and the first batch before the products begin. */
#ifndef KILN_OPS_GEMM_FINISH_CUH
#define KILN_OPS_GEMM_FINISH_CUH

#include "ops/gemm/epilogue.cuh"
#include "ops/gemm/tiles.cuh"
#include "ptx/staging.cuh"

enum { OWN_COLUMNS = 2 * SUMS / PRODUCTS, PIECES = SLABS * OWN_COLUMNS / PIECE };

DEVICE bool is_full_matrix_load(u32 word) {
  return STEP_OPERATION(word) == STEP_LOAD && STEP_DETAIL(word) == LOAD_PAIRS;
}

/* Whether the epilogue loads something that differs from column to column. */
DEVICE bool fetches_columns(void) {
  bool found = false;
  UNROLL for (int step = 0; step < STEP_COUNT; step++) {
    u32 word = epilogue_word(step);
    found |= STEP_OPERATION(word) == STEP_LOAD && !(STEP_DETAIL(word) & LOAD_SAME_COLUMNS);
  }
  return found;
}

/* Asks L2 for what the epilogue will load of these rows, so that it is there by the time the products are done. */
DEVICE void prefetch_rows(const gemm_params *p, place at, int rows_down) {
  int lane = thread_index() % WARP, row = min_int(at.row + rows_down + lane % WARP_ROWS, p->order.m - 1);
  UNROLL for (int step = 0; step < STEP_COUNT; step++) {
    u32 word = epilogue_word(step);
    if (!is_full_matrix_load(word)) continue;
    const gemm_matrix *matrix = &p->epilogue.loads[STEP_A(word)];
    int size = SIZE_OF(STEP_B(word)), line = 128 / size;
    UNROLL for (int first = 0; first < OWN_COLUMNS; first += 2 * line) {
      int column = min_int(at.column + min_int(first + lane / WARP_ROWS * line, OWN_COLUMNS - 1), p->order.n - 1);
      prefetch_to_l2((const char *)matrix->data + (at.batch * matrix->batch + row * matrix->row + column) * size);
    }
  }
}

DEVICE void prefetch_store_maps(const gemm_params *p) {
  UNROLL for (int step = 0; step < STEP_COUNT; step++) {
    u32 word = epilogue_word(step);
    if (STEP_OPERATION(word) == STEP_STORE && STEP_STORE_MODE(word) == STORE_BOXES)
      tma_prefetch_map(&p->stores[STEP_B(word)]);
  }
}

DEVICE void store_elements(const gemm_params *p, const gemm_matrix *out, int dtype, place at, const float *results) {
  int row = at.row + lane_row(), column = at.column + lane_column();
  char *first = (char *)out->data + matrix_offset(out, at.batch, row, column) * SIZE_OF(dtype);
  UNROLL for (int i = 0; i < PIECE / 2; i++) {
    if (row + 8 * sum_half(i) < row_end(&p->order, at) && column + sum_column(i) < p->order.n)
      store_float(first, dtype, 8 * sum_half(i) * out->row + sum_column(i) * out->column, results[i]);
  }
}

DEVICE void copy_element(const gemm_matrix *out, int dtype, i64 to, const u8 *from) {
  if (dtype == F32)
    ((u32 *)out->data)[to] = *(const u32 *)from;
  else
    ((u16 *)out->data)[to] = *(const u16 *)from;
}

/* Copies a box with the lanes along each row. */
DEVICE void store_rows(const gemm_params *p, const gemm_matrix *out, int dtype, place at, const u8 *box, int width) {
  int rows = min_int(WARP_ROWS, row_end(&p->order, at) - at.row),
      columns = min_int(width / SIZE_OF(dtype), p->order.n - at.column);
  ROLLED for (int column = thread_index() % WARP; column < columns; column += WARP) {
    i64 to = at.batch * out->batch + at.row * out->row + at.column + column;
    for (int row = 0; row < rows; row++, to += out->row)
      copy_element(out, dtype, to, box + swizzle(row * width + column * SIZE_OF(dtype), width));
  }
}

/* The same with the lanes down each column, for a result of any strides. */
DEVICE void store_columns(const gemm_params *p, const gemm_matrix *out, int dtype, place at, const u8 *box, int width) {
  int lane = thread_index() % WARP, row = lane % WARP_ROWS;
  int columns = at.row + row < row_end(&p->order, at) ? min_int(width / SIZE_OF(dtype), p->order.n - at.column) : 0;
  ROLLED for (int column = lane / WARP_ROWS; column < columns; column += WARP / WARP_ROWS)
      copy_element(out, dtype, matrix_offset(out, at.batch, at.row + row, at.column + column),
                   box + swizzle(row * width + column * SIZE_OF(dtype), width));
}

/* The same in vectors, for a result that TMA could store. */
DEVICE void store_vectors(const gemm_params *p, const gemm_matrix *out, int dtype, place at, const u8 *box, int width) {
  int lane = thread_index() % WARP, across = width / 16, column = at.column + lane % across * 16 / SIZE_OF(dtype);
  int rows = column < p->order.n ? min_int(WARP_ROWS, row_end(&p->order, at) - at.row) : 0;
  ROLLED for (int row = lane / across; row < rows; row += WARP / across) {
    u32 words[4];
    load_words(words, box + swizzle(row * width + lane % across * 16, width), 4);
    store_words((char *)out->data + (at.batch * out->batch + (at.row + row) * out->row + column) * SIZE_OF(dtype),
                words, 4);
  }
}

/* A warp's boxes in shared memory, which it uses in turn. Without TMA_STORES it needs only one. */
typedef struct {
  u8 (*boxes)[WARP_ROWS * 128];
  u32 used;
} outlet;

DEVICE void copy_out(const gemm_params *p, u32 word, place at, u8 *box, int width, const float *results) {
  const gemm_matrix *out = &p->epilogue.stores[STEP_B(word)];
  warp_sync();
  store_sums(box, width, STEP_STORE_DTYPE(word), results);
  warp_sync();
  if (STEP_STORE_MODE(word) == STORE_ELEMENTS) store_columns(p, out, STEP_STORE_DTYPE(word), at, box, width);
  if (STEP_STORE_MODE(word) == STORE_ROWS) store_rows(p, out, STEP_STORE_DTYPE(word), at, box, width);
  if (STEP_STORE_MODE(word) == STORE_BOXES) store_vectors(p, out, STEP_STORE_DTYPE(word), at, box, width);
}

DEVICE void store_piece(const gemm_params *p, outlet *way, u32 word, place at, const float *results) {
  int slot = STEP_B(word), dtype = STEP_STORE_DTYPE(word), mode = STEP_STORE_MODE(word);
  int width = GEMM_BOX_WIDTH(PIECE * SIZE_OF(dtype)), columns = width / SIZE_OF(dtype);
  bool meets_next_group = RAGGED == GEMM_RAGGED_M && at.row + WARP_ROWS > at.end; /* TMA would not stop there */
  bool staged = mode != STORE_ELEMENTS || !TMA_STORES;
  if (!staged) store_elements(p, &p->epilogue.stores[slot], dtype, at, results);
  UNROLL for (int first = 0; first < PIECE && staged; first += columns, at.column += columns) {
    if (!TMA_STORES) {
      copy_out(p, word, at, way->boxes[0], width, results + first / 2);
      continue;
    }
    u8 *box = way->boxes[way->used++ % GEMM_OUT_BOXES];
    stage_sums(box, GEMM_OUT_BOXES, width, dtype, results + first / 2);
    if (mode == STORE_ROWS) store_rows(p, &p->epilogue.stores[slot], dtype, at, box, width);
    if (mode == STORE_BOXES && meets_next_group) store_vectors(p, &p->epilogue.stores[slot], dtype, at, box, width);
    if (thread_index() % WARP == 0) {
      if (ADDS && slot == STORES - 1)
        tma_add_3d(&p->stores[slot], box, at.column, at.row, at.batch);
      else if (mode == STORE_BOXES && !meets_next_group)
        tma_store_3d(&p->stores[slot], box, at.column, at.row, RAGGED == GEMM_RAGGED_M ? 0 : at.batch);
      tma_store_commit(); /* every box counts as a group, so that the wait for one covers the right store */
    }
  }
}

/* Slabs take turns within a run of columns, since they share its addresses. */
DEVICE int piece_slab(int piece) { return piece % SLABS; }
DEVICE int piece_column(int piece) { return piece / SLABS * PIECE; }

DEVICE place piece_place(place at, int piece) {
  at.row += piece_slab(piece) * SLAB, at.column += piece_column(piece);
  return at;
}

typedef struct {
  epilogue_inputs pairs[BATCH][PIECE / 4];
} batch_inputs;

DEVICE void fetch_batch(const gemm_params *p, place at, int first_piece, batch_inputs *inputs) {
  UNROLL for (int piece = first_piece; piece < min_int(first_piece + BATCH, PIECES); piece++) {
    UNROLL for (int i = 0; i < PIECE / 2; i += 2) {
      int row = min_int(piece_place(at, piece).row + lane_row() + 8 * sum_half(i), p->order.m - 1),
          column = at.column + lane_column();
      epilogue_place pair = {at.batch, row, column, piece_column(piece) + sum_column(i), p->order.n - 1 - column};
      epilogue_fetch(&p->epilogue, pair, &inputs->pairs[piece % BATCH][i / 2]);
    }
  }
}

DEVICE void finish_piece(const gemm_params *p, outlet *way, place at, const epilogue_inputs *inputs,
                         const float *sums) {
  float results[GEMM_MAX_STORES][PIECE / 2];
  UNROLL for (int i = 0; i < PIECE / 2; i += 2) {
    epilogue_state state;
    state.products[0] = sums + i, state.products[1] = sums + i + (PRODUCTS - 1) * OWN_COLUMNS / 2;
    epilogue_run(&p->epilogue, &inputs[i / 2], &state);
    UNROLL for (int slot = 0; slot < STORES; slot++) {
      results[slot][i] = state.results[slot][0], results[slot][i + 1] = state.results[slot][1];
    }
  }
#define STEP(number, word) \
  if (STEP_OPERATION(word) == STEP_STORE) store_piece(p, way, word, at, results[STEP_B(word) % GEMM_MAX_STORES]);
  STEPS
#undef STEP
}

/* The first batch has been fetched. */
DEVICE void finish_rows(const gemm_params *p, outlet *way, place at, batch_inputs *inputs, float sums[SLABS][SUMS]) {
  UNROLL for (int piece = 0; piece < PIECES; piece++) {
    if (piece > 0 && piece % BATCH == 0) fetch_batch(p, at, piece, inputs);
    finish_piece(p, way, piece_place(at, piece), inputs->pairs[piece % BATCH],
                 sums[piece_slab(piece)] + piece_column(piece) / 2);
  }
}

#endif
