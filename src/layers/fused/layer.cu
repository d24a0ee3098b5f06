/* All of a Transformer that lies between two attentions, in one launch.
 *
 * If it CLOSES a layer, it adds the projected context and the feed-forward network to the residual; otherwise it reads
 * the stack's input. If it OPENS one, it writes the residual and the keys, values and queries; otherwise it writes the
 * stack's output. Tokens do not interact here, so a tile is any 64 of them.
 *
 * Blocks are persistent. Each of TILES warpgroups has a tile's residual in its registers, and one producer thread
 * streams the weights in from the model's tape. The order of every sum is fixed. */
#include "layers/fused/residual.cuh"

enum { VECTOR_FLOATS = CLOSES * CLOSING_FLOATS + OPENING_FLOATS };

typedef struct {
  u8 tiles[STAGES][TILE_BYTES];
  u8 boxes[TILES][CHUNKS * TILE_ROWS * BOX]; /* the context, then perhaps a norm's result, then results on their way */
  float vectors[VECTOR_FLOATS];
  stage_barriers tile_ring[STAGES];
  mbarrier vectors_loaded, context_loaded[TILES];
} storage;
STATIC_ASSERT(sizeof(storage) <= SHARED_BYTES, "shared memory");

DEVICE float *own_residual(const layer_params *p, int tile, int sum) {
  return p->residual + (i64)tile * TILE_ROWS * WIDTH + sum * WARPGROUP + thread_index() % WARPGROUP * 4;
}

/* A warp fetches its own rows, once its earlier results have left. */
DEVICE void start_loading_context(const layer_params *p, u8 *boxes, int token, mbarrier *loaded) {
  if (thread_index() % WARP) return;
  tma_store_wait(0);
  barrier_expect(loaded, CHUNKS * WARP_ROWS * BOX);
  UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
    tma_load_3d(warp_box(boxes, chunk), &p->context, loaded, chunk * CHUNK, token, 0);
  }
}

DEVICE void store_projections(const layer_params *p, tile_stream *stream, u32 *words, const float *opening, u8 *boxes,
                              int token) {
  const int turns = CHUNKS % 2 ? 1 : 2;
  float sums[2][CHUNK_SUMS] = {{0}};
  UNROLL for (int chunk = 0; chunk < OPENING_TILES; chunk++) {
    const float *result = next_projection(stream, chunk, words, sums, opening, true);
    u8 *box = warp_box(boxes, chunk % turns);
    stage_sums(box, turns, BOX, DTYPE, result);
    if (thread_index() % WARP == 0) {
      tma_store_3d(&p->qkv, box, (chunk + CHUNKS) % OPENING_TILES * CHUNK, token, 0);
      tma_store_commit();
    }
  }
}

DEVICE void consume(const layer_params *p, storage *shared, int warp) {
  const int warpgroup = warp / 4;
  tile_stream stream = {shared->tiles[0], shared->tile_ring, {0, 0}, 0};
  u8 *boxes = shared->boxes[warpgroup];
  mbarrier *loaded = &shared->context_loaded[warpgroup];
  const float *opening = shared->vectors + CLOSES * CLOSING_FLOATS;
  u32 parity = 0;
  ROLLED for (int round = block_index(); round < p->rounds; round += block_count(), parity ^= 1) {
    int tile = round * TILES + warpgroup, token = tile * TILE_ROWS + warp % 4 * WARP_ROWS;
    float x[SUMS];
    u32 words[WORDS];
    if (CLOSES) {
      start_loading_context(p, boxes, token, loaded);
      UNROLL for (int i = 0; i < SUMS; i += 4) load_floats(x + i, own_residual(p, tile, i), F32, 0, 4);
      barrier_wait(&shared->vectors_loaded, 0);
      barrier_wait(loaded, parity);
      close_layer(&stream, x, in_boxes(boxes), shared->vectors, p->eps, boxes);
    } else {
      load_input(x, &p->tokens, tile * TILE_ROWS);
      clear_padding(x, rows_of(&p->tokens, tile * TILE_ROWS, p->tokens.count));
      barrier_wait(&shared->vectors_loaded, 0);
    }
    if (OPENS) {
      if (CLOSES) warpgroup_sync(); /* no product still reads the boxes */
      open_layer(x, words, opening, p->eps, !CLOSES);
      UNROLL for (int i = 0; i < SUMS; i += 4) store_floats(own_residual(p, tile, i), F32, 0, x + i, 4);
      store_projections(p, &stream, words, opening, boxes, token);
    } else {
      store_output(x, &p->tokens, rows_of(&p->tokens, tile * TILE_ROWS, p->tokens.count), opening, p->eps);
    }
  }
  if (thread_index() % WARP == 0) tma_store_wait(0);
}

/* Brings what a round will read into L2. */
DEVICE void prefetch_round(const layer_params *p, int round) {
  int token = round * TILES * TILE_ROWS, count = min_int(TILES * TILE_ROWS, p->tokens.count - token) * WIDTH;
  i64 first = (i64)token * WIDTH;
  if (count <= 0) return;
  if (!CLOSES) bulk_prefetch((const u8 *)p->tokens.x + first * SIZE_OF(IN_DTYPE), count * SIZE_OF(IN_DTYPE));
  if (CLOSES) bulk_prefetch(p->residual + first, 4 * count);
  if (CLOSES) bulk_prefetch(p->context_data + 2 * first, 2 * count);
}

DEVICE void produce(const layer_params *p, storage *shared) {
  tile_stream stream = {shared->tiles[0], shared->tile_ring, {0, 0}, 0};
  barrier_expect(&shared->vectors_loaded, sizeof shared->vectors);
  bulk_load(shared->vectors, p->vectors, sizeof shared->vectors, &shared->vectors_loaded);
  ROLLED for (int round = block_index(); round < p->rounds; round += block_count()) {
    send_tiles(&stream, p->tiles, CLOSES * CLOSING_TILES + OPENS * OPENING_TILES);
    prefetch_round(p, round + block_count());
  }
}

KERNEL(transformer_layer, layer_params) {
  storage *shared = (storage *)shared_memory();
  int warp = warp_uniform(thread_index() / WARP);
  bool producer = thread_index() == TILES * WARPGROUP;
  if (producer) {
    if (CLOSES) tma_prefetch_map(&params.context);
    if (OPENS) tma_prefetch_map(&params.qkv);
    ring_init(shared->tile_ring, STAGES, 4 * TILES);
    barrier_init(&shared->vectors_loaded, 1);
    for (int tile = 0; tile < TILES; tile++) barrier_init(&shared->context_loaded[tile], 4);
    barrier_init_fence();
  }
  block_sync();
  await_previous_kernel();

  if (warp >= 4 * TILES) {
    if (TILES > 1) registers_release(24);
    if (producer) produce(&params, shared);
  } else {
    if (TILES > 1) registers_claim(240);
    consume(&params, shared, warp);
  }
}
