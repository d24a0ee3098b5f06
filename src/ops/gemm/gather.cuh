/* Loading an operand by index. A gathered line is a row of the source; THREADS_GATHERING threads copy 128 bytes of each
 * into a box, swizzled as TMA would leave it, eight threads to a line. It needs INDEX_DTYPE and OPERAND_BYTES too. */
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
  int present = row < 0 ? 0 : min_int(max_int(from->columns - column, 0), 16 / OPERAND_BYTES) * OPERAND_BYTES;
  copy_async_padded(box + swizzle(own_line() * GEMM_WIDTH + piece, GEMM_WIDTH) + turn * LINES_AT_ONCE * GEMM_WIDTH,
                    (const char *)from->data + (i64)column * OPERAND_BYTES + (u32)max_int(row, 0) * from->pitch,
                    present);
}

#endif
