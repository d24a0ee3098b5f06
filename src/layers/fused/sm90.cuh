/* Hopper's loads and matrix instructions for the fused kernels. A producer thread streams the tape's tiles through a
 * ring, and a warpgroup's products run in the background. sm80.cuh has the same functions for other GPUs. */
#ifndef KILN_LAYERS_FUSED_SM90_CUH
#define KILN_LAYERS_FUSED_SM90_CUH

#include "layers/fused/sizes.cuh"
#include "ptx/bulk.cuh"
#include "ptx/ring.cuh"
#include "ptx/wgmma.cuh"

/* ---- Products ---- */

/* For a loop whose products overlap from one turn to the next. */
#define PIPELINED UNROLL

/* An operand in shared memory, as ptx/tile.cuh lays it out. */
typedef u64 shared_matrix;

DEVICE shared_matrix matrix_at(const void *boxes, int width, int box_bytes) {
  return describe_tile(boxes, width, box_bytes);
}

DEVICE shared_matrix matrix_plus(shared_matrix matrix, int bytes) { return descriptor_plus(matrix, bytes); }

/* Hides where a descriptor came from, or each step's would be worked out ahead of the loops and fill the registers. */
DEVICE shared_matrix pinned(shared_matrix matrix) {
  u32 low = (u32)matrix;
  pin_words(&low, 1);
  return matrix >> 32 << 32 | low;
}

DEVICE void begin_products(void) { wgmma_fence(); }
DEVICE void commit_products(void) { wgmma_commit(); }
#define await_products(pending) wgmma_wait(pending)

/* sums = left @ right' + (keep ? sums : 0), for 16 channels and `n` columns. */
#define multiply_words(n, sums, left, right, transposed, keep) \
  wgmma_registers(n, DTYPE, sums, left, right, transposed, keep)
#define multiply_boxes(n, sums, left, right, keep) wgmma_shared(n, DTYPE, sums, left, 0, right, 0, keep)

/* Writes four words of a left operand into the warp's rows of a box, from `channel` on. */
DEVICE void store_operand(u8 *box, int channel, const u32 *words) {
  u32 lane = (u32)thread_index() % WARP;
  store_matrices(box + (swizzle((int)(lane % 16 * BOX + lane / 16 * 16), BOX) ^ 2 * channel), words);
}

/* Comes between a product that reads a left operand's boxes and a store to them. */
DEVICE void reclaim_boxes(void) { named_sync(1 + thread_index() / WARPGROUP, WARPGROUP); }

/* Comes between those stores and the next product. */
DEVICE void publish_boxes(void) {
  async_proxy_fence();
  reclaim_boxes();
}

/* ---- The tape ---- */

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

DEVICE shared_matrix take_tile(tile_stream *stream) {
  await_tile(stream);
  shared_matrix tile = matrix_plus(matrix_at(stream->tiles, BOX, 0), (int)stream->next.stage * TILE_BYTES);
  ring_advance(&stream->next, STAGES);
  return pinned(tile);
}

/* Follows the wait for the oldest product that is still open. */
DEVICE void return_tile(tile_stream *stream) {
  ring_release(stream->ring, stream->oldest, 1);
  if (++stream->oldest == STAGES) stream->oldest = 0;
}

#endif
