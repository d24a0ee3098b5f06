/* Products of a warpgroup's 64 tokens with the tiles of a model's tape, which stream through a ring.
 *
 * A tile holds CHUNK x WIDTH weights. It either expands the tokens' WIDTH channels into CHUNK new ones, or contracts
 * CHUNK channels onto the residual. */
#ifndef KILN_LAYERS_FUSED_PRODUCTS_CUH
#define KILN_LAYERS_FUSED_PRODUCTS_CUH

#include "layers/fused/params.cuh"
#include "ptx/bulk.cuh"
#include "ptx/ring.cuh"
#include "ptx/staging.cuh"
#include "ptx/wgmma.cuh"

enum {
  BOX = 2 * CHUNK, /* bytes in a row of a box */
  TILE_BYTES = BOX * WIDTH,
  CHUNKS = WIDTH / CHUNK,
  FFN_CHUNKS = FFN_WIDTH / CHUNK,
  OPENING_TILES = 3 * CHUNKS,
  CLOSING_TILES = CHUNKS + 2 * FFN_CHUNKS,
  OPENING_FLOATS = OPENING_VECTORS * WIDTH,
  CLOSING_FLOATS = FFN_IN_BIAS * WIDTH + FFN_WIDTH,

  /* For each thread. */
  SUMS = WIDTH / 2,
  WORDS = WIDTH / 4,
  CHUNK_SUMS = CHUNK / 2,
  CHUNK_WORDS = CHUNK / 4
};

/* One party's place in the ring of tiles. */
typedef struct {
  u8 *tiles;
  stage_barriers *ring;
  ring_position next;
  u32 oldest; /* the stage that a consumer will return next */
} tile_stream;

DEVICE void send_tiles(tile_stream *stream, const u8 *from, int count) {
  ROLLED for (int i = 0; i < count; i++, from += TILE_BYTES) {
    mbarrier *full = ring_acquire(stream->ring, stream->next, TILE_BYTES);
    bulk_load(stream->tiles + stream->next.stage * TILE_BYTES, from, TILE_BYTES, full);
    ring_advance(&stream->next, STAGES);
  }
}

DEVICE void await_tile(const tile_stream *stream) { ring_wait(stream->ring, stream->next); }

/* Hides where a descriptor came from, or each step's would be worked out ahead of the loops and fill the registers. */
DEVICE u64 pinned(u64 descriptor) {
  u32 low = (u32)descriptor;
  wgmma_pin_words(&low, 1);
  return descriptor >> 32 << 32 | low;
}

DEVICE u64 take_tile(tile_stream *stream) {
  await_tile(stream);
  u64 tile = descriptor_plus(describe_tile(stream->tiles, BOX, 0), (int)stream->next.stage * TILE_BYTES);
  ring_advance(&stream->next, STAGES);
  return pinned(tile);
}

/* Follows the wait for the oldest product that is still open. */
DEVICE void return_tile(tile_stream *stream) {
  ring_release(stream->ring, stream->oldest, 1);
  if (++stream->oldest == STAGES) stream->oldest = 0;
}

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
  u64 tile = take_tile(stream), boxes = tokens.in_shared ? pinned(describe_tile(tokens.boxes, BOX, 0)) : 0;
  wgmma_fence();
  UNROLL for (int channel = 0; channel < WIDTH; channel += 16) {
    u64 left = descriptor_plus(boxes, channel_offset(channel, TILE_ROWS, BOX));
    u64 right = descriptor_plus(tile, channel_offset(channel, CHUNK, BOX));
    if (tokens.in_shared) wgmma_shared(CHUNK, DTYPE, sums, left, 0, right, 0, channel > 0);
    if (!tokens.in_shared) wgmma_registers(CHUNK, DTYPE, sums, tokens.words + channel / 4, right, 0, channel > 0);
  }
  wgmma_commit();
}

/* Starts x += one chunk of the tokens @ tile'. */
DEVICE void start_contracting(tile_stream *stream, float *x, operand tokens, int chunk) {
  u64 tile = take_tile(stream), boxes = tokens.in_shared ? pinned(describe_tile(tokens.boxes, BOX, 0)) : 0;
  wgmma_fence();
  UNROLL for (int channel = chunk * CHUNK; channel < (chunk + 1) * CHUNK; channel += 16) {
    u64 left = descriptor_plus(boxes, channel_offset(channel, TILE_ROWS, BOX));
    u64 right = descriptor_plus(tile, channel % CHUNK * 2);
    if (tokens.in_shared) wgmma_shared(WIDTH, DTYPE, x, left, 0, right, 0, true);
    if (!tokens.in_shared) wgmma_registers(WIDTH, DTYPE, x, tokens.words + channel / 4, right, 0, true);
  }
  wgmma_commit();
}

/* The warp's 16 rows of the box for a chunk. */
DEVICE u8 *warp_box(u8 *boxes, int chunk) {
  return boxes + (chunk * TILE_ROWS + (u32)thread_index() % WARPGROUP / WARP * WARP_ROWS) * BOX;
}

/* Rounds a thread's share of 16 channels into an operand. */
DEVICE void set_channels(operand tokens, int channel, const float *sums) {
  u32 words[4], lane = (u32)thread_index() % WARP;
  pack_sums(tokens.in_shared ? words : tokens.words + channel / 4, sums, 8, DTYPE);
  int offset = swizzle((int)(lane % 16 * BOX + lane / 16 * 16), BOX) ^ channel % CHUNK * 2;
  if (tokens.in_shared) store_matrices(warp_box(tokens.boxes, channel / CHUNK) + offset, words);
}

/* The pin keeps the rounding from sinking below a product that overwrites the sums. */
DEVICE void pack_operand(u32 *words, const float *sums, int count) {
  pack_sums(words, sums, count, DTYPE);
  wgmma_pin_words(words, count / 2);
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
  if (chunk == 0) wgmma_pin_words(words, WORDS);
  if (chunk == 0 || !overlaps) start_expanding(stream, result, in_words(words));
  if (overlaps && chunk + 1 < OPENING_TILES) {
    start_expanding(stream, sums[(chunk + 1) % 2], in_words(words));
    wgmma_wait(1);
  } else {
    wgmma_wait(0);
  }
  wgmma_pin(result, CHUNK_SUMS);
  return_tile(stream);
  if (chunk >= CHUNKS) add_bias(result, CHUNK_SUMS, opening + KEY_BIAS * WIDTH + chunk * CHUNK);
  return result;
}

/* x += out_proj(context). */
DEVICE void project_out(tile_stream *stream, float *x, operand context, const float *closing) {
  add_bias(x, SUMS, closing + OUT_BIAS * WIDTH);
  wgmma_pin(x, SUMS);
  UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
    start_contracting(stream, x, context, chunk);
    if (chunk < 2) continue;
    wgmma_wait(2);
    return_tile(stream);
  }
  wgmma_wait(0);
  wgmma_pin(x, SUMS);
  UNROLL for (int chunk = 0; chunk < min_int(CHUNKS, 2); chunk++) return_tile(stream);
}

#endif
