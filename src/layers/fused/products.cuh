/* Products of a warpgroup's 64 tokens with the tiles of a model's tape. They are written as if they ran in the
 * background, which they do on Hopper. */
#ifndef KILN_LAYERS_FUSED_PRODUCTS_CUH
#define KILN_LAYERS_FUSED_PRODUCTS_CUH

#if HOPPER
#include "layers/fused/sm90.cuh"
#else
#include "layers/fused/sm80.cuh"
#endif

DEVICE void skip_tiles(tile_stream *stream, int count) {
  ROLLED for (int i = 0; i < count; i++) {
    take_tile(stream);
    warp_sync();
    return_tile(stream);
  }
}

/* Where channels `channel` and on start, in boxes of `rows` rows. */
DEVICE int channel_offset(int channel, int rows, int box) { return 2 * channel / box * rows * box + 2 * channel % box; }

/* A warpgroup's 64 tokens as the left operand: in registers, or in a box for each chunk. */
typedef struct {
  bool in_shared; /* a constant */
  u32 *words;
  u8 *boxes;
} operand;

DEVICE operand in_words(u32 *words) {
  operand tokens = {false, words, 0};
  return tokens;
}

DEVICE operand in_boxes(u8 *boxes) {
  operand tokens = {true, 0, boxes};
  return tokens;
}

/* Starts sums = tokens @ tile'. Here and below, the caller has pinned the registers that ordinary code wrote. */
DEVICE void start_expanding(tile_stream *stream, float *sums, operand tokens) {
  shared_matrix tile = take_tile(stream), boxes = tokens.in_shared ? pinned(matrix_at(tokens.boxes, BOX, 0)) : tile;
  begin_products();
  UNROLL for (int channel = 0; channel < WIDTH; channel += 16) {
    shared_matrix left = matrix_plus(boxes, channel_offset(channel, TILE_ROWS, BOX));
    shared_matrix right = matrix_plus(tile, channel_offset(channel, CHUNK, BOX));
    if (tokens.in_shared) multiply_boxes(CHUNK, sums, left, right, channel > 0);
    if (!tokens.in_shared) multiply_words(CHUNK, sums, tokens.words + channel / 4, right, 0, channel > 0);
  }
  commit_products();
}

/* Starts x += one chunk of the tokens @ tile'. */
DEVICE void start_contracting(tile_stream *stream, float *x, operand tokens, int chunk) {
  shared_matrix tile = take_tile(stream), boxes = tokens.in_shared ? pinned(matrix_at(tokens.boxes, BOX, 0)) : tile;
  begin_products();
  UNROLL for (int channel = chunk * CHUNK; channel < (chunk + 1) * CHUNK; channel += 16) {
    shared_matrix left = matrix_plus(boxes, channel_offset(channel, TILE_ROWS, BOX));
    shared_matrix right = matrix_plus(tile, channel % CHUNK * 2);
    if (tokens.in_shared) multiply_boxes(WIDTH, x, left, right, true);
    if (!tokens.in_shared) multiply_words(WIDTH, x, tokens.words + channel / 4, right, 0, true);
  }
  commit_products();
}

/* The warp's 16 rows of the box for a chunk. */
DEVICE u8 *warp_box(u8 *boxes, int chunk) { return boxes + (u32)(chunk * TILE_ROWS + warp_row()) * BOX; }

/* Rounds a thread's share of 16 channels into an operand. */
DEVICE void set_channels(operand tokens, int channel, const float *sums) {
  u32 words[4];
  pack_sums(tokens.in_shared ? words : tokens.words + channel / 4, sums, 8, DTYPE);
  if (tokens.in_shared) store_operand(warp_box(tokens.boxes, channel / CHUNK), channel % CHUNK, words);
}

/* The pin keeps the rounding from sinking below a product that overwrites the sums. */
DEVICE void pack_operand(u32 *words, const float *sums, int count) {
  pack_sums(words, sums, count, DTYPE);
  pin_words(words, count / 2);
}

DEVICE void add_bias(float *sums, int count, const float *bias) {
  UNROLL for (int i = 0; i < count; i += 4) {
    float pair[2];
    load_floats(pair, bias + lane_column(), F32, sum_column(i), 2);
    UNROLL for (int j = 0; j < 4; j++) sums[i + j] += pair[j % 2];
  }
}

/* Gives the next `chunk` of the keys, values and queries, in one of the two `sums`. If it `overlaps`, the chunk after
 * it is then under way in the other. A key gets no bias, which would move all of a query's scores alike. */
DEVICE float *next_projection(tile_stream *stream, int chunk, u32 *words, float (*sums)[CHUNK_SUMS],
                              const float *opening, bool overlaps) {
  float *result = sums[overlaps ? chunk % 2 : 0];
  if (chunk == 0) pin_words(words, WORDS);
  if (chunk == 0 || !overlaps) start_expanding(stream, result, in_words(words));
  if (overlaps && chunk + 1 < OPENING_TILES) {
    start_expanding(stream, sums[(chunk + 1) % 2], in_words(words));
    await_products(1);
  } else {
    await_products(0);
  }
  pin_sums(result, CHUNK_SUMS);
  return_tile(stream);
  if (chunk >= CHUNKS) add_bias(result, CHUNK_SUMS, opening + KEY_BIAS * WIDTH + chunk * CHUNK);
  return result;
}

/* x += out_proj(context). */
DEVICE void project_out(tile_stream *stream, float *x, operand context, const float *closing) {
  add_bias(x, SUMS, closing + OUT_BIAS * WIDTH);
  pin_sums(x, SUMS);
  UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
    start_contracting(stream, x, context, chunk);
    if (chunk < 2) continue;
    await_products(2);
    return_tile(stream);
  }
  await_products(0);
  pin_sums(x, SUMS);
  UNROLL for (int chunk = 0; chunk < min_int(CHUNKS, 2); chunk++) return_tile(stream);
}

#endif
