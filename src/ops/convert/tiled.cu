/* out = x for matrices of any alignment, a square tile to a block. A warp runs along whichever dimension is the denser,
 * down a column (X_DOWN, OUT_DOWN) or across a row. Where x and out differ in that, the tile turns in shared memory. */
#include "ops/convert/params.cuh"
#include "ptx/element.cuh"

enum { LINES = THREADS / CONVERT_SIDE, PER_THREAD = CONVERT_SIDE / LINES };

typedef struct {
  float tile[CONVERT_SIDE][CONVERT_SIDE + 1];
} shared_state;

/* A thread has one element in every LINES of the tile's lines. */
typedef struct {
  i64 first, step;
  int count; /* inside the matrix */
} share;

DEVICE int first_line(void) { return thread_index() / CONVERT_SIDE; }
DEVICE int place_in_line(void) { return thread_index() % CONVERT_SIDE; }

DEVICE share share_of(const convert_tiled_params *params, const convert_matrices *matrices, bool down, i64 tile) {
  i64 row = tile / params->tiles_across % params->tiles_down * CONVERT_SIDE + (down ? place_in_line() : first_line());
  i64 column = tile % params->tiles_across * CONVERT_SIDE + (down ? first_line() : place_in_line());
  i64 start = strided_offset(&matrices->starts, tile / params->tiles_across / params->tiles_down);
  i64 lines_left = down ? params->columns - column : params->rows - row;
  share own = {
      start + row * matrices->row + column * matrices->column, LINES * (down ? matrices->column : matrices->row),
      row < params->rows && column < params->columns ? (int)min_i64((lines_left + LINES - 1) / LINES, PER_THREAD) : 0};
  return own;
}

/* Float8 is slow to convert, so a plain copy carries its bits. */
enum { AS_BITS = X_DTYPE == OUT_DTYPE && IS_FP8(X_DTYPE) };

DEVICE float read(const void *x, i64 index) {
  return AS_BITS ? float_from_bits(((const u8 *)x)[index]) : load_float(x, X_DTYPE, index);
}

DEVICE void write(void *out, i64 index, float value) {
  if (AS_BITS)
    ((u8 *)out)[index] = (u8)bits_from_float(value);
  else
    store_float(out, OUT_DTYPE, index, value);
}

DEVICE void turn(float *values) {
  shared_state *shared = (shared_state *)shared_memory();
  block_sync();
  UNROLL for (int i = 0; i < PER_THREAD; i++) shared->tile[first_line() + i * LINES][place_in_line()] = values[i];
  block_sync();
  UNROLL for (int i = 0; i < PER_THREAD; i++) values[i] = shared->tile[place_in_line()][first_line() + i * LINES];
}

KERNEL(convert_tiled, convert_tiled_params) {
  await_previous_kernel();
  for (i64 tile = block_index(); tile < params.tiles; tile += block_count()) {
    share from = share_of(&params, &params.x, X_DOWN, tile), to = share_of(&params, &params.out, OUT_DOWN, tile);
    float values[PER_THREAD];
    UNROLL for (int i = 0; i < PER_THREAD; i++) {
      values[i] = i < from.count ? read(params.x.data, from.first + i * from.step) : 0;
    }
    if (X_DOWN != OUT_DOWN) turn(values);
    UNROLL for (int i = 0; i < PER_THREAD; i++) {
      if (i < to.count) write(params.out.data, to.first + i * to.step, values[i]);
    }
  }
}
