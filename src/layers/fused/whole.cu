/* A whole Transformer in one launch, for sequences of up to 128 tokens.
 *
 * A span of SPAN rows holds one sequence, or as many short ones as fit, and stays on chip through every layer. Each 64
 * of its rows are a tile, whose residual is in one warpgroup's registers. Keys and values go to shared memory, and
 * weights stream in from the model's tape, which one producer thread loads.
 *
 * A block has TILES tiles. With few sequences, a span's two tiles go to the two blocks of a cluster, which send each
 * other their keys and values, and each tile has a TEAM of warpgroups that share out its heads.
 *
 * A tile with nothing but padding from it to the end of its span only keeps step. The order of every sum is fixed. */
#include "layers/fused/attend.cuh"

enum {
  CONSUMERS = TILES * TEAM,
  SPAN_TILES = SPAN / TILE_ROWS,
  CLUSTER_SPANS = TILES * CLUSTER / SPAN_TILES,
  LAYER_FLOATS = OPENING_FLOATS + CLOSING_FLOATS,
  KEY_BOXES = 2 * WIDTH / KEY_BOX,
  VECTOR_STAGES = 2,
  TEAM_BARRIER = 3 /* after those of warpgroup_sync() */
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

/* Whether the tile at a place reads the keys of its span's other tile, and whether that one reads its keys. */
DEVICE bool sees_other(int place) { return SPAN_TILES == 2 && (!CAUSAL || place == 1); }
DEVICE bool seen_by_other(int place) { return sees_other(1 - place); }

DEVICE int place_of(int tile) { return CLUSTER > 1 ? cluster_rank() : tile; }

/* The warp's 16 rows of a box of keys or values. */
DEVICE u8 *own_rows(const consumer *c, int box) {
  return c->shared->keys_values[box][c->place * TILE_ROWS + thread_index() % WARPGROUP / WARP * WARP_ROWS];
}

DEVICE void send_keys_values(const consumer *c) {
  async_proxy_fence();
  warp_sync();
  int box = thread_index() % WARP;
  if (CLUSTER > 1 && seen_by_other(c->place) && box < 2 * KEY_BOXES)
    bulk_send(own_rows(c, box), 1 - c->place, WARP_ROWS * KEY_BOX, c->shared->filled);
}

DEVICE void project_in(consumer *c, float *x, const float *opening, float eps, bool first) {
  u32 words[WORDS];
  float sums[2][CHUNK_SUMS] = {{0}};
  open_layer(x, words, opening, eps, first);
  barrier_wait(&c->shared->drained[c->tile], c->parity ^ 1);
  UNROLL for (int chunk = 0; chunk < OPENING_TILES; chunk++) {
    float *result = next_projection(&c->stream, chunk, words, sums, opening, WIDTH <= 160);

    /* A weight of 0 would not keep a NaN value from the span's other sequences. Its key still spoils its own. */
    UNROLL for (int i = 0; i < CHUNK_SUMS && SPAN == TILE_ROWS && chunk / CHUNKS == 1; i++) {
      result[i] = result[i] == result[i] ? result[i] : 0;
    }
    UNROLL for (int box = 0; box < BOX / KEY_BOX && chunk < 2 * CHUNKS; box++) {
      store_sums(own_rows(c, chunk * (BOX / KEY_BOX) + box), KEY_BOX, DTYPE, result + box * KEY_BOX / 4);
    }
    if (chunk == 2 * CHUNKS - 1) send_keys_values(c);
    UNROLL for (int i = 0; i < CHUNK / 8 && chunk >= 2 * CHUNKS; i++) {
      u32 pair[2];
      pack_sums(pair, result + 4 * i, 4, DTYPE);
      store_words(c->shared->queries[c->tile][chunk % CHUNKS * (CHUNK / 8) + i][thread_index() % WARPGROUP], pair, 2);
    }
  }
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

DEVICE void signal_drained(const consumer *c) {
  warp_sync();
  if (thread_index() % WARP) return;
  mbarrier *drained = c->shared->drained;
  barrier_arrive(drained + c->tile);
  if (CLUSTER > 1 && sees_other(c->place)) barrier_arrive_at(drained, 1 - c->place);
  if (CLUSTER == 1 && sees_other(c->place)) barrier_arrive(drained + (1 - c->tile) % TILES);
}

DEVICE const float *take_vectors(const consumer *c) {
  ring_wait(c->shared->vector_ring, c->vectors);
  return c->shared->vectors[c->vectors.stage];
}

DEVICE void return_vectors(consumer *c) {
  warp_sync();
  ring_release(c->shared->vector_ring, c->vectors.stage, 1);
  ring_advance(&c->vectors, VECTOR_STAGES);
}

/* What a tile does in every layer. */
typedef struct {
  attention attention;
  bool works, all_keys; /* it has a valid token or precedes one; it needs the keys of both tiles */
} tile_task;

/* A warpgroup's share of a layer's heads. */
DEVICE void share_attention(consumer *c, const tile_task *task, int member, bool works) {
  barrier_wait(&c->shared->filled[c->tile], c->parity);
  if (works && task->all_keys)
    attend(&task->attention, member, SPAN);
  else if (works)
    attend(&task->attention, member, TILE_ROWS);
  signal_drained(c);
  c->parity ^= 1;
  if (TEAM > 1) named_sync(TEAM_BARRIER, TEAM * WARPGROUP);
}

DEVICE void run_layer(const whole_params *p, consumer *c, const tile_task *task, float *x, bool first) {
  const float *opening = take_vectors(c);
  project_in(c, x, opening, p->eps, first);
  signal_filled(c);
  share_attention(c, task, 0, true);

  query_words *queries = &c->shared->queries[c->tile];
  u32 context[WORDS];
  UNROLL for (int i = 0; i < WIDTH / 8; i++) load_words(context + 2 * i, (*queries)[i][thread_index() % WARPGROUP], 2);
  wgmma_pin_words(context, WORDS);
  close_layer(&c->stream, x, in_words(context), opening + OPENING_FLOATS, p->eps, (u8 *)queries);
  if (NORM_IN_SHARED) warpgroup_sync(); /* the next queries overwrite it */
  return_vectors(c);
}

/* Nobody reads the keys and values that it sends. */
DEVICE void skip_layer(consumer *c, const tile_task *task) {
  take_vectors(c);
  skip_tiles(&c->stream, OPENING_TILES);
  barrier_wait(&c->shared->drained[c->tile], c->parity ^ 1);
  send_keys_values(c);
  signal_filled(c);
  share_attention(c, task, 0, false);
  skip_tiles(&c->stream, CLOSING_TILES);
  return_vectors(c);
}

/* For the span of the tokens from `first` to `end`, in which this tile starts at row `offset`. */
DEVICE tile_task task_of(const whole_params *p, const consumer *c, int first, int end, int offset) {
  u32 valid[SPAN / WARP], early = 0, late = 0;
  bool flags[SPAN / WARP];
  UNROLL for (int word = 0; word < SPAN / WARP; word++) {
    int token = first + word * WARP + thread_index() % WARP;
    flags[word] = token_valid(&p->tokens, min_int(token, end - 1)) && token < end;
  }
  UNROLL for (int word = 0; word < SPAN / WARP; word++) {
    valid[word] = warp_ballot(flags[word]);
    if (word < TILE_ROWS / WARP) early |= valid[word];
    if (word >= TILE_ROWS / WARP) late |= valid[word];
  }
  int first_row = c->place * TILE_ROWS - offset, row = offset + row_in_tile();
  tile_task task = {{describe_tile(c->shared->keys_values[0][first_row], KEY_BOX, 0),
                     describe_tile(c->shared->keys_values[KEY_BOXES][first_row], KEY_BOX, KEY_ROWS * KEY_BOX),
                     &c->shared->queries[c->tile],
                     {visible_keys(valid, row, p->tokens.length), visible_keys(valid, row + 8, p->tokens.length)},
                     p->gain},
                    warp_uniform(late || (early && !offset)) != 0,
                    SPAN_TILES == 1 || warp_uniform(late && sees_other(c->place))};
  return task;
}

DEVICE int first_group(void) { return block_index() / CLUSTER * CLUSTER_SPANS; }
DEVICE int group_step(void) { return block_count() / CLUSTER * CLUSTER_SPANS; }

/* The warpgroup that `leads` a tile's team has its residual. The other only attends. */
DEVICE void consume(const whole_params *p, storage *shared, int tile, bool leads) {
  consumer c = {shared, tile, place_of(tile), {shared->tiles[0], shared->tile_ring, {0, 0}, 0}, {0, 0}, 0};
  ROLLED for (int group = first_group(); group < p->groups; group += group_step()) {
    int first = (group + c.place / SPAN_TILES) * p->group_tokens, offset = c.place % SPAN_TILES * TILE_ROWS;
    int end = min_int(first + p->group_tokens, p->tokens.count);
    if (!leads) {
      tile_task task = task_of(p, &c, first, end, offset);
      ROLLED for (int layer = 0; layer < p->layers; layer++) share_attention(&c, &task, 1, task.works);
      continue;
    }

    float x[SUMS];
    load_input(x, &p->tokens, first + offset);
    row_pair rows = rows_of(&p->tokens, first + offset, end);
    tile_task task = task_of(p, &c, first, end, offset);
    int layer = 0;
    if (task.works) {
      clear_padding(x, rows);
      ROLLED do run_layer(p, &c, &task, x, layer == 0);
      while (++layer < p->layers)
        ;
      store_output(x, &p->tokens, rows, take_vectors(&c), p->eps);
    } else {
      ROLLED for (; layer < p->layers; layer++) skip_layer(&c, &task);
      take_vectors(&c);
      store_zeros(&p->tokens, rows);
    }
    return_vectors(&c);
  }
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
      const int count = OPENING_TILES + CLOSING_TILES;
      if (layer < p->layers) send_tiles(&stream, p->tiles + (i64)layer * count * TILE_BYTES, count);
    }
  }
}

KERNEL(transformer_whole, whole_params) {
  storage *shared = (storage *)shared_memory();
  int warpgroup = warp_uniform(thread_index() / WARPGROUP);
  bool producer = thread_index() == CONSUMERS * WARPGROUP;
  if (producer) {
    ring_init(shared->tile_ring, STAGES, 4 * TILES);
    ring_init(shared->vector_ring, VECTOR_STAGES, 4 * TILES);
    UNROLL for (int tile = 0; tile < TILES; tile++) {
      barrier_init(&shared->filled[tile], CLUSTER == 1 && sees_other(tile) ? 8 : 4);
      barrier_init(&shared->drained[tile], (seen_by_other(place_of(tile)) ? 8 : 4) * TEAM);
    }
    barrier_init_fence();
  }
  if (CLUSTER > 1) cluster_meet();
  if (CLUSTER == 1) block_sync();
  await_previous_kernel();

  if (warpgroup == CONSUMERS) {
    if (CONSUMERS > 1) registers_release(24);
    if (producer) produce(&params, shared);
    warp_sync();
    if (CLUSTER > 1) cluster_meet();
  } else {
    if (CONSUMERS > 1) registers_claim(240);
    if (TEAM > 1 && warpgroup > 0)
      consume(&params, shared, 0, false);
    else
      consume(&params, shared, TILES > 1 ? warpgroup : 0, true);
    if (CLUSTER > 1) cluster_meet();
  }
}
