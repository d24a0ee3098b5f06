/* A block of the per-layer kernel on other GPUs than Hopper. It takes one round. */
#ifndef KILN_LAYERS_FUSED_LAYER_SM80_CUH
#define KILN_LAYERS_FUSED_LAYER_SM80_CUH

#include "layers/fused/residual.cuh"

typedef struct {
  u8 tiles[STAGES][TILE_BYTES];
  u8 boxes[TILES][CHUNKS * TILE_ROWS * BOX]; /* the context, then perhaps a norm's result, then results on their way */
  float vectors[CLOSES * CLOSING_FLOATS + OPENING_FLOATS];
} storage;
STATIC_ASSERT(sizeof(storage) <= SHARED_BYTES, "shared memory");

typedef struct {
  tile_stream stream;
  u8 *boxes;
  const float *vectors;
} consumer;

DEVICE consumer start_consumer(const layer_params *p, storage *shared, int warpgroup) {
  copy_together(shared->vectors, p->vectors, sizeof shared->vectors);
  consumer c = {start_stream(shared->tiles[0], p->tiles, CLOSES * CLOSING_TILES + OPENS * OPENING_TILES),
                shared->boxes[warpgroup], shared->vectors};
  return c;
}

/* A warp moves its rows of a box in BOX / 32 turns, 16 bytes for each lane. This is where a lane's are in a turn. */
DEVICE int turn_offset(int turn) { return 16 * (turn * WARP + (int)((u32)thread_index() % WARP)); }

DEVICE void start_loading_context(const layer_params *p, const consumer *c, int token) {
  UNROLL for (int turn = 0; turn < BOX / 32; turn++) {
    int offset = turn_offset(turn), row = min_int(token + offset / BOX, p->tokens.count - 1);
    const u8 *from = p->context_data + (i64)row * 2 * WIDTH + offset % BOX;
    UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
      copy_async(warp_box(c->boxes, chunk) + swizzle(offset, BOX), from + chunk * BOX, 16);
    }
  }
  copy_commit();
}

DEVICE void await_loads(consumer *c) {
  copy_wait(0);
  meet_block();
}

DEVICE void store_projection(const layer_params *p, const consumer *c, int nth, const float *sums, int token,
                             int column) {
  u8 *box = warp_box(c->boxes, 0);
  warp_sync();
  store_sums(box, BOX, DTYPE, sums);
  warp_sync();
  UNROLL for (int turn = 0; turn < BOX / 32; turn++) {
    int offset = turn_offset(turn), row = token + offset / BOX;
    u32 words[4];
    load_words(words, box + swizzle(offset, BOX), 4);
    if (row < p->tokens.count) store_words(p->qkv_data + (i64)row * 6 * WIDTH + 2 * column + offset % BOX, words, 4);
  }
}

#endif
