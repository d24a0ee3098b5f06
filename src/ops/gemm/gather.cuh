/* Loading an operand by index. A gathered line is a row of the source; THREADS_GATHERING threads copy 128 bytes of each
 * into a box, swizzled as TMA would leave it, eight threads to a line. It also needs INDEX_DTYPE, OPERAND_BYTES,
 * and WHOLE_VECTORS if a row is a multiple of 16 bytes. */
#ifndef KILN_OPS_GEMM_GATHER_CUH
#define KILN_OPS_GEMM_GATHER_CUH

#include "ops/gemm/params.cuh"
#include "ptx/copy.cuh"
#include "ptx/tile.cuh"

enum { LINE_THREADS = GEMM_WIDTH / 16, LINES_AT_ONCE = THREADS_GATHERING / LINE_THREADS };

/* A thread copies a piece of this line of a box, and of every LINES_AT_ONCE-th after it. */
DEVICE int own_line(void) { return thread_index() % THREADS_GATHERING / LINE_THREADS; }

/* The source's row for a position; -1 if it has none, or the position is not from `begin` up to `end`. */
DEVICE int source_row(const gemm_gather *from, int position, int begin, int end) {
  if (position < begin || position >= end) return -1;
  i64 index = load_integer(from->indices.data, INDEX_DTYPE, position * from->indices.step);
  return (u64)index < (u64)from->rows ? (int)index : -1;
}

/* Starts this thread's copy into its `turn`-th line, from `column` of the row on. Whatever the source lacks is zeros.
 */
DEVICE void gather_line(u8 *box, int turn, const gemm_gather *from, int row, int column) {
  int piece = thread_index() % LINE_THREADS * 16;
  column += piece / OPERAND_BYTES;
  int present = WHOLE_VECTORS ? 16 : min_int(from->columns - column, 16 / OPERAND_BYTES) * OPERAND_BYTES;
  copy_async_padded(box + swizzle(own_line() * GEMM_WIDTH + piece, GEMM_WIDTH) + turn * LINES_AT_ONCE * GEMM_WIDTH,
                    (const char *)from->data + (i64)column * OPERAND_BYTES + (i64)row * from->pitch,
                    row >= 0 && column < from->columns ? present : 0);
}

#endif
