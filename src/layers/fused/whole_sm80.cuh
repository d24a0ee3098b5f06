/* A block of the whole-model kernel on other GPUs than Hopper. It takes one turn of whole.cu's loop. Shared memory has
 * no room for queries, which stay in registers. */
#ifndef KILN_LAYERS_FUSED_WHOLE_SM80_CUH
#define KILN_LAYERS_FUSED_WHOLE_SM80_CUH

#include "layers/fused/attend.cuh"

STATIC_ASSERT(TEAM == 1 && CLUSTER == 1 && !NORM_IN_SHARED, "nothing but keys and values is shared");

typedef struct {
  u8 tiles[STAGES][TILE_BYTES];
  u8 keys_values[2 * KEY_BOXES][KEY_ROWS][KEY_BOX];
  float vectors[2][LAYER_FLOATS];
} storage;
STATIC_ASSERT(sizeof(storage) <= SHARED_BYTES, "shared memory");

typedef struct {
  storage *shared;
  int place;
  tile_stream stream;
  const whole_params *p;
  int layer;
  ALIGNAS(8) query_words queries;
} consumer;

DEVICE consumer start_consumer(const whole_params *p, storage *shared, int tile) {
  copy_together(shared->vectors[0], p->vectors, sizeof shared->vectors[0]);
  consumer c = {shared, tile, start_stream(shared->tiles[0], p->tiles, p->layers * LAYER_TILES), p, 0, {{{0}}}};
  return c;
}

DEVICE query_words *queries_of(consumer *c) { return &c->queries; }

/* The block meets for each tile of the tape, so a layer's attention is over before the next one's keys are written. */
DEVICE void await_drained(const consumer *c) {}
DEVICE void send_keys_values(const consumer *c) {}
DEVICE void signal_filled(const consumer *c) {}
DEVICE void await_filled(const consumer *c) { meet_block(); }
DEVICE void leave_attention(consumer *c) {}

/* It starts to load the next layer's, which arrive among this layer's tiles. */
DEVICE const float *take_vectors(const consumer *c) {
  if (c->layer == 0) {
    copy_wait(STAGES - 2);
    meet_block();
  }
  int next = c->layer + 1;
  if (next <= c->p->layers)
    copy_together(c->shared->vectors[next & 1], c->p->vectors + (i64)next * LAYER_FLOATS, sizeof c->shared->vectors[0]);
  return c->shared->vectors[c->layer & 1];
}

DEVICE void return_vectors(consumer *c) { c->layer++; }

#endif
