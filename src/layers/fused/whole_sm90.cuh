/* A block of the whole-model kernel on Hopper. One producer thread loads the weights, and tiles tell each other through
 * barriers when their keys and values are ready.
 *
 * With few sequences, a span's two tiles go to the two blocks of a cluster, which send each other their keys and
 * values, and each tile has a TEAM of warpgroups that share out its heads. */
#ifndef KILN_LAYERS_FUSED_WHOLE_SM90_CUH
#define KILN_LAYERS_FUSED_WHOLE_SM90_CUH

#include "layers/fused/attend.cuh"

enum {
  CONSUMERS = TILES * TEAM,
  VECTOR_STAGES = 2,
  TEAM_BARRIER = 3 /* after those of reclaim_boxes() */
};

typedef struct {
  u8 tiles[STAGES][TILE_BYTES];
  u8 keys_values[2 * KEY_BOXES][KEY_ROWS][KEY_BOX];
  query_words queries[TILES];
  float vectors[VECTOR_STAGES][LAYER_FLOATS];
  stage_barriers tile_ring[STAGES], vector_ring[VECTOR_STAGES];
  mbarrier filled[TILES];  /* a tile's queries are written, and all the keys and values that they can see */
  mbarrier drained[TILES]; /* nobody reads its keys and values any more */
} storage;
STATIC_ASSERT(sizeof(storage) <= SHARED_BYTES, "shared memory");

/* A consumer warpgroup. */
typedef struct {
  storage *shared;
  int tile;  /* in its block */
  int place; /* of the tile in its cluster */
  tile_stream stream;
  ring_position vectors;
  u32 parity; /* of this layer's phases of `filled` and `drained` */
} consumer;

DEVICE int place_of(int tile) { return CLUSTER > 1 ? cluster_rank() : tile; }

DEVICE consumer start_consumer(const whole_params *p, storage *shared, int tile) {
  consumer c = {shared, tile, place_of(tile), {shared->tiles[0], shared->tile_ring, {0, 0}, 0}, {0, 0}, 0};
  return c;
}

DEVICE query_words *queries_of(consumer *c) { return &c->shared->queries[c->tile]; }

/* ---- Keys and values ---- */

DEVICE void await_drained(const consumer *c) { barrier_wait(&c->shared->drained[c->tile], c->parity ^ 1); }

DEVICE void send_keys_values(const consumer *c) {
  async_proxy_fence();
  warp_sync();
  int box = thread_index() % WARP;
  if (CLUSTER > 1 && seen_by_other(c->place) && box < 2 * KEY_BOXES)
    bulk_send(own_rows(c->shared->keys_values[box], c->place), 1 - c->place, WARP_ROWS * KEY_BOX, c->shared->filled);
}

DEVICE void signal_filled(const consumer *c) {
  warp_sync();
  if (thread_index() % WARP) return;
  mbarrier *filled = c->shared->filled;
  if (CLUSTER > 1 && sees_other(c->place))
    barrier_expect(filled, 2 * KEY_BOXES * WARP_ROWS * KEY_BOX);
  else
    barrier_arrive(filled + c->tile);
  if (CLUSTER == 1 && seen_by_other(c->place)) barrier_arrive(filled + (1 - c->tile) % TILES);
}

DEVICE void await_filled(const consumer *c) { barrier_wait(&c->shared->filled[c->tile], c->parity); }

DEVICE void signal_drained(const consumer *c) {
  warp_sync();
  if (thread_index() % WARP) return;
  mbarrier *drained = c->shared->drained;
  barrier_arrive(drained + c->tile);
  if (CLUSTER > 1 && sees_other(c->place)) barrier_arrive_at(drained, 1 - c->place);
  if (CLUSTER == 1 && sees_other(c->place)) barrier_arrive(drained + (1 - c->tile) % TILES);
}

/* Ends a warpgroup's share of a layer's attention. */
DEVICE void leave_attention(consumer *c) {
  signal_drained(c);
  c->parity ^= 1;
  if (TEAM > 1) named_sync(TEAM_BARRIER, TEAM * WARPGROUP);
}

/* ---- Weights ---- */

DEVICE const float *take_vectors(const consumer *c) {
  ring_wait(c->shared->vector_ring, c->vectors);
  return c->shared->vectors[c->vectors.stage];
}

DEVICE void return_vectors(consumer *c) {
  warp_sync();
  ring_release(c->shared->vector_ring, c->vectors.stage, 1);
  ring_advance(&c->vectors, VECTOR_STAGES);
}

DEVICE void produce(const whole_params *p, storage *shared) {
  tile_stream stream = {shared->tiles[0], shared->tile_ring, {0, 0}, 0};
  ring_position vectors = {0, 0};
  ROLLED for (int group = first_group(); group < p->groups; group += group_step()) {
    ROLLED for (int layer = 0; layer <= p->layers; layer++) {
      mbarrier *full = ring_acquire(shared->vector_ring, vectors, sizeof shared->vectors[0]);
      bulk_load(shared->vectors[vectors.stage], p->vectors + (i64)layer * LAYER_FLOATS, sizeof shared->vectors[0],
                full);
      ring_advance(&vectors, VECTOR_STAGES);

      int next = (group + group_step()) * p->group_tokens, row_bytes = WIDTH * SIZE_OF(IN_DTYPE);
      if (layer == p->layers - 1 && next < p->tokens.count) {
        bulk_prefetch((const u8 *)p->tokens.x + (i64)next * row_bytes,
                      min_int(CLUSTER_SPANS * p->group_tokens, p->tokens.count - next) * row_bytes);
      }
      if (layer < p->layers) send_tiles(&stream, p->tiles + (i64)layer * LAYER_TILES * TILE_BYTES, LAYER_TILES);
    }
  }
}

DEVICE void init_barriers(storage *shared) {
  ring_init(shared->tile_ring, STAGES, 4 * TILES);
  ring_init(shared->vector_ring, VECTOR_STAGES, 4 * TILES);
  UNROLL for (int tile = 0; tile < TILES; tile++) {
    barrier_init(&shared->filled[tile], CLUSTER == 1 && sees_other(tile) ? 8 : 4);
    barrier_init(&shared->drained[tile], (seen_by_other(place_of(tile)) ? 8 : 4) * TEAM);
  }
  barrier_init_fence();
}

#endif
