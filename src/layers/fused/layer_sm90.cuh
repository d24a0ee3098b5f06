/* A block of the per-layer kernel on Hopper. It is persistent, one producer thread loads the weights, and each warp
 * moves its own tokens by TMA. */
#ifndef KILN_LAYERS_FUSED_LAYER_SM90_CUH
#define KILN_LAYERS_FUSED_LAYER_SM90_CUH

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

/* A consumer warpgroup. */
typedef struct {
  storage *shared;
  tile_stream stream;
  u8 *boxes;
  const float *vectors;
  mbarrier *loaded;
  u32 parity; /* of this round's phase of `loaded` */
} consumer;

DEVICE consumer start_consumer(const layer_params *p, storage *shared, int warpgroup) {
  consumer c = {shared,
                {shared->tiles[0], shared->tile_ring, {0, 0}, 0},
                shared->boxes[warpgroup],
                shared->vectors,
                &shared->context_loaded[warpgroup],
                0};
  return c;
}

/* A warp fetches its own rows, from `token` on, once its earlier results have left. */
DEVICE void start_loading_context(const layer_params *p, const consumer *c, int token) {
  if (thread_index() % WARP) return;
  tma_store_wait(0);
  barrier_expect(c->loaded, CHUNKS * WARP_ROWS * BOX);
  UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
    tma_load_3d(warp_box(c->boxes, chunk), &p->context, c->loaded, chunk * CHUNK, token, 0);
  }
}

DEVICE void await_loads(consumer *c) {
  barrier_wait(&c->shared->vectors_loaded, 0);
  if (CLOSES) barrier_wait(c->loaded, c->parity);
  c->parity ^= 1;
}

/* The `nth` chunk of a warp's projections goes to `qkv`, from `column` on. */
DEVICE void store_projection(const layer_params *p, const consumer *c, int nth, const float *sums, int token,
                             int column) {
  const int turns = CHUNKS % 2 ? 1 : 2;
  u8 *box = warp_box(c->boxes, nth % turns);
  stage_sums(box, turns, BOX, DTYPE, sums);
  if (thread_index() % WARP) return;
  tma_store_3d(&p->qkv, box, column, token, 0);
  tma_store_commit();
}

/* Brings what a round will read into L2. Packed tokens of the input mostly follow the first. */
DEVICE void prefetch_round(const layer_params *p, int round) {
  int token = CLOSES ? round * TILES * TILE_ROWS : token_in_row(&p->tokens, round * TILES * TILE_ROWS);
  int count = min_int(TILES * TILE_ROWS, p->tokens.count - token) * WIDTH;
  i64 first = (i64)token * WIDTH;
  if (!CLOSES) bulk_prefetch((const u8 *)p->tokens.x + first * SIZE_OF(IN_DTYPE), count * SIZE_OF(IN_DTYPE));
  if (CLOSES) bulk_prefetch(p->residual + first, 4 * count);
  if (CLOSES) bulk_prefetch(p->context_data + 2 * first, 2 * count);
}

DEVICE void produce(const layer_params *p, storage *shared) {
  tile_stream stream = {shared->tiles[0], shared->tile_ring, {0, 0}, 0};
  int rounds = valid_rounds(p);
  if (PACKED && block_index() >= rounds) return;
  barrier_expect(&shared->vectors_loaded, sizeof shared->vectors);
  bulk_load(shared->vectors, p->vectors, sizeof shared->vectors, &shared->vectors_loaded);
  ROLLED for (int round = block_index(); round < rounds; round += block_count()) {
    send_tiles(&stream, p->tiles, CLOSES * CLOSING_TILES + OPENS * OPENING_TILES);
    if (round + block_count() < rounds) prefetch_round(p, round + block_count());
  }
}

DEVICE void init_barriers(storage *shared) {
  ring_init(shared->tile_ring, STAGES, 4 * TILES);
  barrier_init(&shared->vectors_loaded, 1);
  for (int tile = 0; tile < TILES; tile++) barrier_init(&shared->context_loaded[tile], 4);
  barrier_init_fence();
}

#endif
