/* The loads and the two kinds of product of the three mma.sync kernels. Plain C.
 * A warp multiplies one or two strips of 16 rows at a time. With two, each load of the other operand serves twice. */
#ifndef KILN_OPS_ATTENTION_AMPERE_CUH
#define KILN_OPS_ATTENTION_AMPERE_CUH

#include "ops/attention/tiled.cuh"
#include "ptx/copy.cuh"
#include "ptx/mma.cuh"

enum {
  WARPS = THREADS / WARP,
  BOX_CHANNELS = WIDTH / 2,
  PASS_ROWS = THREADS * 16 / WIDTH, /* of a box, that the block copies at once */
  MOST_STRIPS = 2
};

/* What follows from it is worked out where it is used, and takes no register through a whole loop. */
DEVICE u32 own_thread(void) { return opaque((u32)thread_index()); }
DEVICE int warp_index(void) { return (int)(own_thread() / WARP); }

/* ---- Loads: each thread copies 8 channels of every box, in one row of every pass ---- */

DEVICE int copied_row(void) { return (int)(own_thread() / (WIDTH / 16)); }
DEVICE int copied_channel(void) { return (int)(own_thread() % (WIDTH / 16) * 8); }

DEVICE u8 *copied_piece(u8 *tile, int rows, int pass, int box) {
  return tile + (box * rows + pass * PASS_ROWS) * WIDTH + swizzle(16 * (int)own_thread(), WIDTH);
}

DEVICE bool copies(int rows, int pass) { return rows % PASS_ROWS == 0 || pass * PASS_ROWS + copied_row() < rows; }

/* `from` is the thread's first channel. A row that is not present becomes zeros, as do channels past HEAD_SIZE. */
DEVICE void load_row(u8 *tile, int rows, int pass, const u16 *from, bool present) {
  UNROLL for (int box = 0; box < BOXES; box++) {
    int first = box * BOX_CHANNELS;
    int channels = first + BOX_CHANNELS <= HEAD_SIZE ? 8 : clamp_int(HEAD_SIZE - first - copied_channel(), 0, 8);
    copy_async_padded(copied_piece(tile, rows, pass, box), from + first, present ? 2 * channels : 0);
  }
}

/* Starts to load a sequence's tokens from `token` on, with zeros for negative ones. `offset` is that of its token 0. */
DEVICE void load_tile(u8 *tile, int rows, const attention_tensor *tensor, i64 offset, int token) {
  int own = token + copied_row();
  const u16 *from = (const u16 *)tensor->data + offset + own * tensor->token + copied_channel();
  if (token >= 0) {
    UNROLL for (int pass = 0; pass * PASS_ROWS < rows; pass++, from += PASS_ROWS * tensor->token) {
      if (copies(rows, pass)) load_row(tile, rows, pass, from, true);
    }
    return;
  }
  ROLLED for (int pass = 0; pass * PASS_ROWS < rows; pass++, from += PASS_ROWS * tensor->token) {
    if (copies(rows, pass)) load_row(tile, rows, pass, from, own + pass * PASS_ROWS >= 0);
  }
}

/* Waits for all the block's loads. Whatever it read before this may be overwritten after it. */
DEVICE void await_loads(void) {
  copy_commit();
  copy_wait(0);
  block_sync();
}

/* ---- Products ---- */

/* Some rows of a tile, whose boxes have `rows` in all. */
typedef struct {
  const u8 *tile;
  int rows, first;
} tile_rows;

DEVICE tile_rows rows_of(const u8 *tile, int rows, int first) {
  tile_rows some = {tile, rows, first};
  return some;
}

/* The address that a lane gives to load 16 x 16 values, whose four matrices go `down` first, or else across. */
DEVICE const u8 *square_at(tile_rows of, int width, int row, int column, bool down) {
  int lane = thread_index() & (WARP - 1);
  int own = down ? lane % 16 * width + lane / 16 * 16 : (lane % 8 + lane / 16 * 8) * width + lane / 8 % 2 * 16;
  int inside = (of.first * width + swizzle(own, width)) ^ 2 * column % width;
  return of.tile + (2 * column / width * of.rows + row) * width + inside;
}

/* sums = a @ b', for `strips` of a and `n` rows of b. */
DEVICE void form_scores(int strips, int n, float *sums, tile_rows a, tile_rows b) {
  UNROLL for (int i = 0; i < strips * n / 2; i++) sums[i] = 0;
  UNROLL for (int channel = 0; channel < HEAD; channel += 16) {
    u32 left[MOST_STRIPS][4], right[4];
    UNROLL for (int i = 0; i < strips; i++) load_matrices(left[i], square_at(a, WIDTH, 16 * i, channel, true));
    UNROLL for (int row = 0; row < n; row += 16) {
      load_matrices(right, square_at(b, WIDTH, row, channel, false));
      UNROLL for (int i = 0; i < strips; i++) mma(16, 16, DTYPE, DTYPE, sums + (i * n + row) / 2, left[i], right);
    }
  }
}

/* sums += weights @ b, for `strips` of weights, `depth` rows of b, and `n` of its channels from `first` on. */
DEVICE void mix(int strips, int depth, int n, float *sums, const u32 *weights, tile_rows b, int first) {
  UNROLL for (int row = 0; row < depth; row += 16) {
    UNROLL for (int channel = 0; channel < n; channel += 16) {
      u32 right[4];
      load_matrices_transposed(right, square_at(b, WIDTH, row, first + channel, true));
      UNROLL for (int i = 0; i < strips; i++) {
        mma(16, 16, DTYPE, DTYPE, sums + (i * n + channel) / 2, weights + (i * depth + row) / 4, right);
      }
    }
  }
}

#endif
