/* All of a Transformer that lies between two attentions, in one launch.
 *
 * If it CLOSES a layer, it adds the projected context and the feed-forward network to the residual; otherwise it reads
 * the stack's input. If it OPENS one, it writes the residual and the keys, values and queries; otherwise it writes the
 * stack's output. Tokens do not interact here, so a tile is any 64 of them. If they are PACKED, the valid ones
 * come first, and a round of nothing but padding only gets its zeros in the output.
 *
 * In a round, each of a block's TILES warpgroups has a tile's residual in its registers, and the weights stream in from
 * the model's tape. The order of every sum is fixed. */
#if HOPPER
#include "layers/fused/layer_sm90.cuh"
#else
#include "layers/fused/layer_sm80.cuh"
#endif

DEVICE float *own_residual(const layer_params *p, int tile, int sum) {
  return p->residual + (i64)tile * TILE_ROWS * WIDTH + sum * WARPGROUP + thread_index() % WARPGROUP * 4;
}

DEVICE void store_projections(const layer_params *p, consumer *c, u32 *words, const float *opening, int token) {
  float sums[2][CHUNK_SUMS] = {{0}};
  PIPELINED for (int chunk = 0; chunk < OPENING_TILES; chunk++) {
    const float *result = next_projection(&c->stream, chunk, words, sums, opening, HOPPER);
    store_projection(p, c, chunk, result, token, (chunk + CHUNKS) % OPENING_TILES * CHUNK);
  }
}

/* The warp's rows start at `token`. */
DEVICE void run_tile(const layer_params *p, consumer *c, int tile, int token) {
  const float *opening = c->vectors + CLOSES * CLOSING_FLOATS;
  float x[SUMS];
  u32 words[WORDS];
  if (CLOSES) {
    start_loading_context(p, c, token);
    UNROLL for (int i = 0; i < SUMS; i += 4) load_floats(x + i, own_residual(p, tile, i), F32, 0, 4);
    await_loads(c);
    close_layer(&c->stream, x, in_boxes(c->boxes), c->vectors, p->eps, c->boxes);
  } else {
    load_input(x, &p->tokens, tile * TILE_ROWS);
    clear_padding(x, rows_of(&p->tokens, tile * TILE_ROWS, p->tokens.count));
    await_loads(c);
  }
  if (OPENS) {
    if (CLOSES) reclaim_boxes();
    open_layer(x, words, opening, p->eps, !CLOSES);
    UNROLL for (int i = 0; i < SUMS; i += 4) store_floats(own_residual(p, tile, i), F32, 0, x + i, 4);
    store_projections(p, c, words, opening, token);
  } else {
    store_output(x, &p->tokens, rows_of(&p->tokens, tile * TILE_ROWS, p->tokens.count), opening, p->eps);
  }
}

DEVICE void consume(const layer_params *p, storage *shared, int warp) {
  int rounds = valid_rounds(p);
  ROLLED for (int round = block_index(); round < p->rounds && PACKED && !OPENS; round += block_count()) {
    int first = (round * TILES + warp / 4) * TILE_ROWS;
    if (round >= rounds) store_zeros(&p->tokens, rows_of(&p->tokens, first, p->tokens.count));
  }
  if (PACKED && block_index() >= rounds) return;

  consumer c = start_consumer(p, shared, warp / 4);
  ROLLED for (int round = block_index(); round < rounds; round += block_count()) {
    int tile = round * TILES + warp / 4;
    run_tile(p, &c, tile, tile * TILE_ROWS + warp % 4 * WARP_ROWS);
    if (!HOPPER) break;
  }
}

KERNEL(transformer_layer, layer_params) {
  storage *shared = (storage *)shared_memory();
  int warp = warp_uniform(thread_index() / WARP);
#if HOPPER
  bool producer = thread_index() == TILES * WARPGROUP;
  if (producer) {
    if (CLOSES) tma_prefetch_map(&params.context);
    if (OPENS) tma_prefetch_map(&params.qkv);
    init_barriers(shared);
  }
  block_sync();
  await_previous_kernel();

  if (warp >= 4 * TILES) {
    if (TILES > 1) registers_release(24);
    if (producer) produce(&params, shared);
  } else {
    if (TILES > 1) registers_claim(240);
    consume(&params, shared, warp);
    if (thread_index() % WARP == 0) tma_store_wait(0);
  }
#else
  await_previous_kernel();
  consume(&params, shared, warp);
#endif
}
