/* A whole Transformer in one launch, for sequences of up to 128 tokens.
 *
 * A span of SPAN rows holds one sequence, or as many short ones as fit, and stays on chip through every layer. Each 64
 * of its rows are a tile, whose residual is in one warpgroup's registers, and a block has TILES tiles. Keys and values
 * go to shared memory, and weights stream in from the model's tape.
 *
 * A tile with nothing but padding from it to the end of its span only keeps step. The order of every sum is fixed. */
#if HOPPER
#include "layers/fused/whole_sm90.cuh"
#else
#include "layers/fused/whole_sm80.cuh"
#endif

DEVICE void store_keys_values(const consumer *c, int chunk, float *sums) {
  /* A weight of 0 would not keep a NaN value from the span's other sequences. Its key still spoils its own. */
  UNROLL for (int i = 0; i < CHUNK_SUMS && SPAN == TILE_ROWS; i++) {
    sums[i] = sums[i] == sums[i] || chunk < CHUNKS ? sums[i] : 0;
  }
  UNROLL for (int box = 0; box < BOX / KEY_BOX; box++) {
    u8 *rows = own_rows(c->shared->keys_values[chunk * (BOX / KEY_BOX) + box], c->place);
    store_sums(rows, KEY_BOX, DTYPE, sums + box * KEY_BOX / 4);
  }
}

DEVICE void store_queries(consumer *c, int chunk, const float *sums) {
  UNROLL for (int i = 0; i < CHUNK / 8; i++) {
    u32 pair[2];
    pack_sums(pair, sums + 4 * i, 4, DTYPE);
    store_words(own_words(queries_of(c), chunk * (CHUNK / 8) + i), pair, 2);
  }
}

DEVICE void project_in(consumer *c, float *x, const float *opening, float eps, bool first) {
  const bool overlaps = HOPPER && WIDTH <= 160;
  u32 words[WORDS];
  float sums[2][CHUNK_SUMS] = {{0}};
  open_layer(x, words, opening, eps, first);
  await_drained(c);
  PIPELINED for (int chunk = 0; chunk < 2 * CHUNKS; chunk++) {
    store_keys_values(c, chunk, next_projection(&c->stream, chunk, words, sums, opening, overlaps));
  }
  send_keys_values(c);
  UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
    store_queries(c, chunk, next_projection(&c->stream, 2 * CHUNKS + chunk, words, sums, opening, overlaps));
  }
}

/* What a tile does in every layer. */
typedef struct {
  attention attention;
  bool works, all_keys; /* it has a valid token or precedes one; it needs the keys of both tiles */
} tile_task;

/* A warpgroup's share of a layer's heads. */
DEVICE void share_attention(consumer *c, const tile_task *task, int member, bool works) {
  await_filled(c);
  if (works && task->all_keys)
    attend(&task->attention, member, SPAN);
  else if (works)
    attend(&task->attention, member, TILE_ROWS);
  leave_attention(c);
}

DEVICE void run_layer(const whole_params *p, consumer *c, const tile_task *task, float *x, bool first) {
  const float *opening = take_vectors(c);
  project_in(c, x, opening, p->eps, first);
  signal_filled(c);
  share_attention(c, task, 0, true);

  query_words *queries = queries_of(c);
  u32 context[WORDS];
  UNROLL for (int i = 0; i < WIDTH / 8; i++) load_words(context + 2 * i, own_words(queries, i), 2);
  pin_words(context, WORDS);
  close_layer(&c->stream, x, in_words(context), opening + OPENING_FLOATS, p->eps, (u8 *)queries);
  if (NORM_IN_SHARED) reclaim_boxes(); /* the next queries overwrite it */
  return_vectors(c);
}

/* Nobody reads the keys and values that it sends. */
DEVICE void skip_layer(consumer *c, const tile_task *task) {
  take_vectors(c);
  skip_tiles(&c->stream, OPENING_TILES);
  await_drained(c);
  send_keys_values(c);
  signal_filled(c);
  share_attention(c, task, 0, false);
  skip_tiles(&c->stream, CLOSING_TILES);
  return_vectors(c);
}

/* For the span of the tokens from `first` to `end`, in which this tile starts at row `offset`. */
DEVICE tile_task task_of(const whole_params *p, consumer *c, int first, int end, int offset) {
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
  tile_task task = {{matrix_at(c->shared->keys_values[0][first_row], KEY_BOX, 0),
                     matrix_at(c->shared->keys_values[KEY_BOXES][first_row], KEY_BOX, KEY_ROWS * KEY_BOX),
                     queries_of(c),
                     {visible_keys(valid, row, p->tokens.length), visible_keys(valid, row + 8, p->tokens.length)},
                     p->gain},
                    warp_uniform(late || (early && !offset)) != 0,
                    SPAN_TILES == 1 || warp_uniform(late && sees_other(c->place))};
  return task;
}

/* The warpgroup that `leads` a tile's team has its residual. The other only attends. */
DEVICE void consume(const whole_params *p, storage *shared, int tile, bool leads) {
  consumer c = start_consumer(p, shared, tile);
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
    if (!HOPPER) break;
  }
}

KERNEL(transformer_whole, whole_params) {
  storage *shared = (storage *)shared_memory();
  int warpgroup = warp_uniform(thread_index() / WARPGROUP);
#if HOPPER
  bool producer = thread_index() == CONSUMERS * WARPGROUP;
  if (producer) init_barriers(shared);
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
#else
  await_previous_kernel();
  consume(&params, shared, warpgroup, true);
#endif
}
