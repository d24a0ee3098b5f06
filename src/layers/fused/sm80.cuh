/* The functions of sm90.cuh on mma.sync and cp.async. Each warp multiplies its own 16 rows, and a product is over when
 * it returns. There is no producer: all of a block's threads load the tape, and meet once for each tile. */
#ifndef KILN_LAYERS_FUSED_SM80_CUH
#define KILN_LAYERS_FUSED_SM80_CUH

#include "layers/fused/sizes.cuh"
#include "ptx/copy.cuh"
#include "ptx/mma.cuh"

/* ---- Products ---- */

#define PIPELINED ROLLED

/* The swizzle bears on `column`, which counts bytes along a row, and not on `rows`, which is on a multiple of 8. */
typedef struct {
  int rows, column, width, box_bytes;
} shared_matrix;

DEVICE shared_matrix matrix_at(const void *boxes, int width, int box_bytes) {
  shared_matrix matrix = {(int)((const u8 *)boxes - (const u8 *)shared_memory()), 0, width, box_bytes};
  return matrix;
}

/* The column must stay inside its box. */
DEVICE shared_matrix matrix_plus(shared_matrix matrix, int bytes) {
  matrix.rows += bytes & -matrix.width;
  matrix.column += bytes & (matrix.width - 1);
  return matrix;
}

DEVICE shared_matrix pinned(shared_matrix matrix) { return matrix; }
DEVICE void begin_products(void) {}
DEVICE void commit_products(void) {}
DEVICE void await_products(int pending) {}

/* The row that a lane names to ldmatrix, in a square of 16 x 16 whose quarters go down first or across first. */
DEVICE const u8 *square_row(shared_matrix square, bool down_first) {
  int lane = (int)((u32)thread_index() % WARP);
  int row = down_first ? lane % 16 : lane % 8 + lane / 16 * 8, half = down_first ? lane / 16 : lane / 8 % 2;
  int offset = square.rows + (swizzle(row * square.width + 16 * half, square.width) ^ square.column);
  return (const u8 *)shared_memory() + offset;
}

DEVICE void multiply_words(int n, float *sums, const u32 *left, shared_matrix right, bool transposed, bool keep) {
  UNROLL for (int i = 0; i < n / 2; i++) sums[i] = keep ? sums[i] : 0;
  UNROLL for (int first = 0; first < n; first += 16) {
    int across = 2 * first / right.width * right.box_bytes + 2 * first % right.width;
    const u8 *row = square_row(matrix_plus(right, transposed ? across : first * right.width), transposed);
    u32 words[4];
    if (transposed) load_matrices_transposed(words, row);
    if (!transposed) load_matrices(words, row);
    mma(WARP_ROWS, min_int(n, 16), DTYPE, DTYPE, sums + first / 2, left, words);
  }
}

DEVICE void multiply_boxes(int n, float *sums, shared_matrix left, shared_matrix right, bool keep) {
  u32 words[4];
  load_matrices(words, square_row(matrix_plus(left, warp_row() * BOX), true));
  multiply_words(n, sums, words, right, false, keep);
}

DEVICE void store_operand(u8 *box, int channel, const u32 *words) {
  UNROLL for (int i = 0; i < 4; i++) {
    int offset = (lane_row() + i % 2 * 8) * BOX + 2 * (channel + i / 2 * 8 + lane_column());
    store_words(box + swizzle(offset, BOX), words + i, 1);
  }
}

/* A warp reads only its own rows of a left operand. */
DEVICE void reclaim_boxes(void) { warp_sync(); }
DEVICE void publish_boxes(void) { warp_sync(); }

/* ---- The tape ---- */

/* Warps with nothing to compute come here by another path than the rest, which block_sync() does not allow. */
DEVICE void meet_block(void) { named_sync(1, THREADS); }

typedef struct {
  u8 *tiles;
  const u8 *from; /* the next tile to load */
  int left;       /* to load */
  int stage;      /* that it will go to */
} tile_stream;

/* The whole block starts to copy a multiple of 16 bytes. */
DEVICE void copy_together(void *to, const void *from, int bytes) {
  UNROLL for (int first = 0; first < bytes; first += 16 * THREADS) {
    int at = first + 16 * thread_index();
    if (first + 16 * THREADS <= bytes || at < bytes) copy_async((u8 *)to + at, (const u8 *)from + at, 16);
  }
}

DEVICE void load_tile(tile_stream *stream) {
  if (stream->left > 0) copy_together(stream->tiles + stream->stage * TILE_BYTES, stream->from, TILE_BYTES);
  copy_commit();
  stream->from += TILE_BYTES;
  stream->left--;
  if (++stream->stage == STAGES) stream->stage = 0;
}

/* Copies that the thread has started arrive with the first tile. */
DEVICE tile_stream start_stream(u8 *tiles, const u8 *from, int count) {
  tile_stream stream = {tiles, from, count, 0};
  UNROLL for (int i = 0; i < STAGES - 1; i++) load_tile(&stream);
  return stream;
}

/* Once all have met, the tile before this one is free. */
DEVICE shared_matrix take_tile(tile_stream *stream) {
  copy_wait(STAGES - 2);
  meet_block();
  load_tile(stream);
  return matrix_at(stream->tiles + stream->stage * TILE_BYTES, BOX, 0);
}

DEVICE void await_tile(const tile_stream *stream) {}
DEVICE void return_tile(tile_stream *stream) {}

#endif
