/* Loading an operand by index. A gathered line is a row of the source; THREADS_GATHERING threads copy 128 bytes of each
 * into a box, swizzled as TMA would leave it, eight threads to a line. It also needs INDEX_DTYPE, OPERAND_BYTES,
 * and WHOLE_VECTORS if a row is a multiple of 16 bytes. */
#ifndef KILN_OPS_GEMM_GATHER_CUH
#define KILN_OPS_GEMM_GATHER_CUH

#include "ops/gemm/tiles.cuh"
#include "ptx/copy.cuh"
#include "ptx/tile.cuh"

enum { LINE_THREADS = GEMM_WIDTH / 16, LINES_AT_ONCE = THREADS_GATHERING / LINE_THREADS };

/* A thread copies a piece of this line of a box, and of every LINES_AT_ONCE-th after it. */
DEVICE int own_line(void) { return thread_index() % THREADS_GATHERING / LINE_THREADS; }

/* The source's row for a position; -1 if it has none, or the position is not from `begin` up to `end`. */
DEVICE int source_row(const gemm_gather *from, int position, int begin, int end) {
  int inside = max_int(min_int(position, end - 1), 0); /* with no branch, several loads wait together */
  i64 index = load_integer(from->indices.data, INDEX_DTYPE, inside * from->indices.step);
  return position >= begin && position < end && (u64)index < (u64)from->rows ? (int)index : -1;
}

/* Starts this thread's copy into its `turn`-th line, from `column` of the row on. Whatever the source lacks is zeros.
 */
DEVICE void gather_line(u8 *box, int turn, const gemm_gather *from, int row, int column) {
  int piece = thread_index() % LINE_THREADS * 16;
  column += piece / OPERAND_BYTES;
  int present = WHOLE_VECTORS ? 16 : min_int(from->columns - column, 16 / OPERAND_BYTES) * OPERAND_BYTES;
  u64 in_first_row = (u64)from->data + (u64)column * OPERAND_BYTES; /* as a number, it stays one sum for all turns */
  copy_async_padded(box + swizzle(own_line() * GEMM_WIDTH + piece, GEMM_WIDTH) + turn * LINES_AT_ONCE * GEMM_WIDTH,
                    (const void *)(in_first_row + (u64)((i64)row * from->pitch)),
                    row >= 0 && column < from->columns ? present : 0);
}

/* ---- A step ---- */

enum { GATHER_TURNS = (RAGGED == GEMM_RAGGED_M ? TILE_M : TILE_K) / LINES_AT_ONCE };
STATIC_ASSERT(!GATHER || GATHER_TURNS <= (int)LINE_THREADS, "a line has a thread for each turn");

/* A tile's rows serve all its steps, and each of a line's threads looks up one. Along K every step has rows of its own,
 * so each looks up those of another step, and the wait for them comes only once in LINE_THREADS steps. */
DEVICE void look_up_rows(const gemm_params *p, place at, int step, int rows[GATHER_TURNS]) {
  int which = thread_index() % LINE_THREADS;
  if (RAGGED == GEMM_RAGGED_M && step == 0) {
    int row = source_row(&p->gather, at.row + which * LINES_AT_ONCE + own_line(), at.begin, at.end);
    UNROLL for (int turn = 0; turn < GATHER_TURNS; turn++) rows[turn] = shuffle_from(row, turn, LINE_THREADS);
  }
  if (RAGGED == GEMM_RAGGED_K && step % LINE_THREADS == 0) {
    int first = step_start(&p->order, at, step + which) + own_line();
    UNROLL for (int turn = 0; turn < GATHER_TURNS; turn++) rows[turn] =
        source_row(&p->gather, first + turn * LINES_AT_ONCE, at.begin, at.end);
  }
}

/* Starts the copies of one step into a tile that has `extent` rows or columns of the result, from `first` on. */
DEVICE void gather_step(const gemm_params *p, u8 *tile, int first, int extent, int step, const int rows[GATHER_TURNS]) {
  UNROLL for (int turn = 0; turn < GATHER_TURNS; turn++) {
    if (RAGGED == GEMM_RAGGED_M) {
      gather_line(tile, turn, &p->gather, rows[turn], step * TILE_K);
      continue;
    }
    int row = shuffle_from(rows[turn], step, LINE_THREADS);
    UNROLL for (int across = 0; across < extent; across += GEMM_SLAB)
        gather_line(tile + across * GEMM_WIDTH, turn, &p->gather, row, first + across);
  }
}

#endif
