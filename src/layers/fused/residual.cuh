/* The residual stream of a warpgroup's 64 tokens, which stays in fp32 registers in the layout of ptx/tile.cuh:
 * reading and writing it, its norms, and the feed-forward network. */
#ifndef KILN_LAYERS_FUSED_RESIDUAL_CUH
#define KILN_LAYERS_FUSED_RESIDUAL_CUH

#include "layers/fused/products.cuh"
#include "layers/fused/tokens.cuh"
#include "ops/activation.cuh"
#include "ptx/reduce.cuh"

/* A thread's two rows. One that is not `present` lies past the end, and one that is not `valid` is padding. */
typedef struct {
  int token[2];
  bool present[2], valid[2];
} row_pair;

DEVICE int row_in_tile(void) { return warp_row() + lane_row(); }

/* The per-layer kernel's rounds that have a valid token. */
DEVICE int valid_rounds(const layer_params *p) {
  return PACKED ? (int)((u32)(*p->tokens.valid_count + TILES * TILE_ROWS - 1) / (TILES * TILE_ROWS)) : p->rounds;
}

DEVICE row_pair rows_of(const token_rows *tokens, int first, int end) {
  row_pair rows;
  UNROLL for (int row = 0; row < 2; row++) {
    int place = first + row_in_tile() + 8 * row;
    rows.token[row] = token_in_row(tokens, PACKED ? min_int(place, end - 1) : place);
    rows.present[row] = place < end;
    rows.valid[row] = row_valid(tokens, min_int(place, end - 1)) && rows.present[row];
  }
  return rows;
}

DEVICE void clear_padding(float *x, row_pair rows) {
  UNROLL for (int i = 0; i < SUMS; i++) x[i] = rows.valid[sum_half(i)] ? x[i] : 0;
}

/* Padding is read too, so that no load waits for the mask; clear_padding() must follow. */
DEVICE void load_input(float *x, const token_rows *tokens, int first) {
  UNROLL for (int row = 0; row < 2; row++) {
    int token = token_in_row(tokens, min_int(first + row_in_tile() + 8 * row, tokens->count - 1));
    i64 start = (i64)token * WIDTH + lane_column();
    UNROLL for (int i = 2 * row; i < SUMS; i += 4) load_floats(x + i, tokens->x, IN_DTYPE, start + sum_column(i), 2);
  }
}

/* Rounds norm(x) into an operand. If `in_place`, it also replaces x. */
DEVICE void normalize(float *x, operand rounded, const float *norm, float eps, bool in_place) {
  float sum[4] = {0}, squares[4] = {0}, mean[2], scale[2];
  UNROLL for (int i = 0; i < SUMS; i++) sum[i % 4] += x[i];
  UNROLL for (int row = 0; row < 2; row++) mean[row] = lanes_sum(sum[2 * row] + sum[2 * row + 1], 4) * (1.0F / WIDTH);
  UNROLL for (int i = 0; i < SUMS; i++) squares[i % 4] += (x[i] - mean[sum_half(i)]) * (x[i] - mean[sum_half(i)]);
  UNROLL for (int row = 0; row < 2; row++) {
    scale[row] = rsqrtf(lanes_sum(squares[2 * row] + squares[2 * row + 1], 4) * (1.0F / WIDTH) + eps);
    mean[row] *= scale[row];
  }
  UNROLL for (int first = 0; first < SUMS; first += 8) {
    float y[8];
    UNROLL for (int i = first; i < first + 8; i += 4) {
      float weight[2], bias[2];
      load_floats(weight, norm + lane_column(), F32, sum_column(i), 2);
      load_floats(bias, norm + lane_column(), F32, WIDTH + sum_column(i), 2);
      UNROLL for (int j = 0; j < 4; j++) {
        y[i % 8 + j] = (x[i + j] * scale[j / 2] - mean[j / 2]) * weight[j % 2] + bias[j % 2];
      }
    }
    UNROLL for (int i = 0; i < 8 && in_place; i++) x[first + i] = y[i];
    set_channels(rounded, 2 * first, y);
  }
}

/* What a layer's keys, values and queries are made from. In a post-norm stack, the opening norm is the one that ends
 * the layer before, so the first layer may have none. */
DEVICE void open_layer(float *x, u32 *words, const float *opening, float eps, bool first) {
  if (first && !FIRST_NORM)
    pack_sums(words, x, SUMS, DTYPE);
  else
    normalize(x, in_words(words), opening + OPENING_NORM * WIDTH, eps, POST_NORM);
}

DEVICE void store_rows(const float *x, const token_rows *tokens, row_pair rows) {
  UNROLL for (int row = 0; row < 2; row++) {
    if (!rows.present[row]) continue;
    i64 start = (i64)rows.token[row] * WIDTH + lane_column();
    UNROLL for (int i = 2 * row; i < SUMS; i += 4)
        store_floats(tokens->out, OUT_DTYPE, start + sum_column(i), x + i, 2);
  }
}

DEVICE void store_zeros(const token_rows *tokens, row_pair rows) {
  const float zeros[SUMS] = {0};
  store_rows(zeros, tokens, rows);
}

DEVICE void store_output(float *x, const token_rows *tokens, row_pair rows, const float *norms, float eps) {
  u32 unused[WORDS];
  ROLLED for (int i = 0; i < FINAL_NORMS; i++) normalize(x, in_words(unused), norms + 2 * i * WIDTH, eps, true);
  clear_padding(x, rows);
  store_rows(x, tokens, rows);
}

/* ---- The feed-forward network ---- */

/* Beside the widest residuals there are no registers for their norm, which then goes through shared memory. */
enum { NORM_IN_SHARED = WIDTH > 160 };

/* GELU's tail needs no bound here: an infinite sum is lost either way. */
DEVICE float activated(float x) {
  if (ACTIVATION != GELU) return fast_activate(ACTIVATION, x);
  return fmaxf(x, 0) - fabsf(x) * fast_normal_tail(fabsf(x));
}

/* Follows the wait for a chunk's expansion. */
DEVICE void activate_chunk(tile_stream *stream, float *expanded, const float *bias) {
  pin_sums(expanded, CHUNK_SUMS);
  return_tile(stream);
  add_bias(expanded, CHUNK_SUMS, bias);
  UNROLL for (int i = 0; i < CHUNK_SUMS; i++) expanded[i] = activated(expanded[i]);
}

/* x += ffn_out(activation(ffn_in(normed))). Each chunk is activated while the one before is being contracted. */
DEVICE void feed_forward(tile_stream *stream, float *x, operand normed, const float *closing) {
  float expanded[CHUNK_SUMS] = {0};
  u32 hidden[CHUNK_WORDS];
  start_expanding(stream, expanded, normed);
  add_bias(x, SUMS, closing + FFN_OUT_BIAS * WIDTH);
  pin_sums(x, SUMS);
  await_tile(stream); /* like the one in the loop, it stops ptxas from moving a wait above what should hide it */
  await_products(0);
  activate_chunk(stream, expanded, closing + FFN_IN_BIAS * WIDTH);
  pack_operand(hidden, expanded, CHUNK_SUMS);
  ROLLED for (int chunk = 1; chunk < FFN_CHUNKS; chunk++) {
    start_expanding(stream, expanded, normed);
    start_contracting(stream, x, in_words(hidden), 0);
    await_products(1);
    activate_chunk(stream, expanded, closing + FFN_IN_BIAS * WIDTH + chunk * CHUNK);
    pin_sums(expanded, CHUNK_SUMS);
    await_tile(stream);
    await_products(0);
    return_tile(stream);
    pack_operand(hidden, expanded, CHUNK_SUMS);
  }
  start_contracting(stream, x, in_words(hidden), 0);
  await_products(0);
  pin_sums(x, SUMS);
  return_tile(stream);
}

/* All of a layer that follows its attention. If NORM_IN_SHARED, the norm goes to `boxes`, where the context may be. */
DEVICE void close_layer(tile_stream *stream, float *x, operand context, const float *closing, float eps, u8 *boxes) {
  project_out(stream, x, context, closing);
  u32 words[WORDS];
  operand normed = NORM_IN_SHARED ? in_boxes(boxes) : in_words(words);
  if (NORM_IN_SHARED) reclaim_boxes();
  normalize(x, normed, closing + CLOSING_NORM * WIDTH, eps, POST_NORM);
  if (NORM_IN_SHARED)
    publish_boxes();
  else
    pin_words(words, WORDS);
  feed_forward(stream, x, normed, closing);
}

#endif
