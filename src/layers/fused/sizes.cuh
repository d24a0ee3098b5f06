/* The sizes that follow from a fused kernel's defines.
 *
 * A tile of the tape holds CHUNK x WIDTH weights. It either expands the tokens' WIDTH channels into CHUNK new ones, or
 * contracts CHUNK channels onto the residual. */
#ifndef KILN_LAYERS_FUSED_SIZES_CUH
#define KILN_LAYERS_FUSED_SIZES_CUH

#include "layers/fused/params.cuh"
#include "ptx/staging.cuh"
#include "ptx/wgmma.cuh"

enum {
  BOX = 2 * CHUNK, /* bytes in a row of a box */
  TILE_BYTES = BOX * WIDTH,
  CHUNKS = WIDTH / CHUNK,
  FFN_CHUNKS = FFN_WIDTH / CHUNK,
  OPENING_TILES = 3 * CHUNKS,
  CLOSING_TILES = CHUNKS + 2 * FFN_CHUNKS,
  LAYER_TILES = OPENING_TILES + CLOSING_TILES,
  OPENING_FLOATS = OPENING_VECTORS * WIDTH,
  CLOSING_FLOATS = FFN_IN_BIAS * WIDTH + FFN_WIDTH,
  LAYER_FLOATS = OPENING_FLOATS + CLOSING_FLOATS,

  /* For each thread. */
  SUMS = WIDTH / 2,
  WORDS = WIDTH / 4,
  CHUNK_SUMS = CHUNK / 2,
  CHUNK_WORDS = CHUNK / 4
};

/* The first of the warp's 16 rows in its tile. */
DEVICE int warp_row(void) { return (int)((u32)thread_index() % WARPGROUP / WARP) * WARP_ROWS; }

/* These are no instructions. They steer the compiler for every GPU. */
DEVICE void pin_sums(float *sums, int count) { wgmma_pin(sums, count); }
DEVICE void pin_words(u32 *words, int count) { wgmma_pin_words(words, count); }

#endif
