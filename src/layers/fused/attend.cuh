/* Attention of a warpgroup's 64 queries over the 64 or 128 keys of their span, which are all in shared memory. A head's
 * scores fit in registers, so its softmax takes one pass. */
#ifndef KILN_LAYERS_FUSED_ATTEND_CUH
#define KILN_LAYERS_FUSED_ATTEND_CUH

#include "layers/fused/residual.cuh"

enum {
  HEADS = WIDTH / HEAD,
  SPAN_TILES = SPAN / TILE_ROWS,
  CLUSTER_SPANS = TILES * CLUSTER / SPAN_TILES,
  KEY_ROWS = TILE_ROWS * TILES * CLUSTER,
  KEY_BOXES = 2 * WIDTH / KEY_BOX,
  HEAD_SUMS = HEAD / 2,
  QUERY_WORDS = HEAD < 16 ? 4 : HEAD / 4,

  /* Whether one wait can cover a head's mixing and the next head's scores, for which there must be registers. */
  RUNS_AHEAD = HOPPER && (HEADS > TEAM) && SUMS + SPAN * 3 / 4 + HEAD_SUMS + QUERY_WORDS <= 192,

  /* Only Hopper has the shared memory for queries. Elsewhere each thread keeps its own in registers. */
  QUERIES_IN_SHARED = HOPPER
};

/* ---- Spans ---- */

/* Whether the tile at a place reads the keys of its span's other tile, and whether that one reads its keys. */
DEVICE bool sees_other(int place) { return SPAN_TILES == 2 && (!CAUSAL || place == 1); }
DEVICE bool seen_by_other(int place) { return sees_other(1 - place); }

/* The warp's 16 rows of a box of keys or values. */
DEVICE u8 *own_rows(u8 (*box)[KEY_BOX], int place) { return box[place * TILE_ROWS + warp_row()]; }

/* A cluster takes the groups of sequences from first_group() on, CLUSTER_SPANS at a time. */
DEVICE int first_group(void) { return block_index() / CLUSTER * CLUSTER_SPANS; }
DEVICE int group_step(void) { return block_count() / CLUSTER * CLUSTER_SPANS; }

/* ---- Heads ---- */

/* Each thread's words of a tile's queries, 8 channels at a time. Each head's context takes the place of its queries. */
typedef u32 query_words[WIDTH / 8][QUERIES_IN_SHARED ? WARPGROUP : 1][2];

DEVICE u32 *own_words(query_words *queries, int eighth) {
  return (*queries)[eighth][QUERIES_IN_SHARED ? thread_index() % WARPGROUP : 0];
}

/* A loop cannot index registers, so there the current head's words are always the first; see turn_heads(). */
DEVICE u32 *head_words(query_words *queries, int head, int eighth) {
  return own_words(queries, (QUERIES_IN_SHARED ? head * (HEAD / 8) : 0) + eighth);
}

/* Moves the first head's words behind the others. */
DEVICE void turn_heads(query_words *queries) {
  u32 words[WORDS];
  UNROLL for (int i = 0; i < WORDS; i++) words[i] = own_words(queries, (i / 2 + HEAD / 8) % (WIDTH / 8))[i % 2];
  UNROLL for (int i = 0; i < WORDS; i++) own_words(queries, i / 2)[i % 2] = words[i];
}

typedef struct {
  shared_matrix keys, values;
  query_words *queries;
  u32 visible[2]; /* for each of the thread's rows; see visible_bit() */
  float gain;
} attention;

/* A lane has 8 of each 32 keys. Their flags stay where they were, and the next 32 keys' go in the gaps. */
DEVICE u32 visible_bit(int sum) { return 1U << (sum_column(sum) % WARP + sum_column(sum) / WARP * 2); }

DEVICE u32 bits_below(int count) { return count <= 0 ? 0 : count >= WARP ? ~0U : (1U << count) - 1; }

/* The keys that the query in a span's `row` can see. Padding sees itself, so that no softmax is empty. */
DEVICE u32 visible_keys(const u32 *valid, int row, int length) {
  int first = SPAN == TILE_ROWS ? row - (int)((u32)row % (u32)length) : 0, end = CAUSAL ? row + 1 : first + length;
  u32 visible = 0;
  UNROLL for (int word = 0; word < SPAN / WARP; word++) {
    u32 keys = valid[word] & bits_below(end - word * WARP) & ~bits_below(first - word * WARP);
    if (row / WARP == word) keys |= 1U << row % WARP;
    visible |= (keys >> lane_column() & 0x03030303) << 2 * word;
  }
  return visible;
}

/* A head of 8 shares its step of 16 channels with a neighbour, whose half of the operand is 0. */
DEVICE void load_query(const attention *a, int head, u32 *query) {
  UNROLL for (int i = 0; i < HEAD / 8; i++) load_words(query + 2 * i, head_words(a->queries, head, i), 2);
  UNROLL for (int i = 0; i < 2 && HEAD == 8; i++) {
    query[(2 + i) % QUERY_WORDS] = head % 2 ? query[i] : 0;
    query[i] = head % 2 ? 0 : query[i];
  }
  pin_words(query, QUERY_WORDS);
}

DEVICE void start_scores(const attention *a, int head, const u32 *query, float *scores, int keys) {
  shared_matrix first = matrix_plus(pinned(a->keys), channel_offset(head * HEAD & ~15, KEY_ROWS, KEY_BOX));
  begin_products();
  UNROLL for (int channel = 0; channel < HEAD; channel += 16) {
    shared_matrix step = matrix_plus(first, channel_offset(channel, KEY_ROWS, KEY_BOX));
    if (keys == 64) multiply_words(64, scores, query + channel / 4, step, 0, channel > 0);
    if (keys != 64) multiply_words(SPAN, scores, query + channel / 4, step, 0, channel > 0);
  }
  commit_products();
}

/* Replaces scores by their weights, and gives this lane's share of each row's total. */
DEVICE void weigh(const attention *a, float *scores, int keys, float *total) {
  u32 visible[2] = {a->visible[0], a->visible[1]};
  pin_words(visible, 2); /* or each flag would be worked out once, and kept in a register of its own */
  pin_sums(scores, keys / 2);
  UNROLL for (int first = 0; first < keys / 2; first += 32) {
    u32 half = first ? 0xF0F0F0F0 : 0x0F0F0F0F;
    if ((visible[0] & visible[1] & half) == half) continue;
    UNROLL for (int i = first; i < first + 32; i++) {
      if (!(visible[sum_half(i)] & visible_bit(i))) scores[i] = -infinity();
    }
  }
  float peak[4], sum[4], base[2];
  UNROLL for (int i = 0; i < keys / 2; i++) peak[i % 4] = i < 4 ? scores[i] : fmaxf(peak[i % 4], scores[i]);
  UNROLL for (int row = 0; row < 2; row++) base[row] = lanes_max(fmaxf(peak[2 * row], peak[2 * row + 1]), 4) * a->gain;
  UNROLL for (int i = 0; i < keys / 2; i++) {
    scores[i] = fast_exp2(scores[i] * a->gain - base[sum_half(i)]);
    sum[i % 4] = i < 4 ? scores[i] : sum[i % 4] + scores[i];
  }
  UNROLL for (int row = 0; row < 2; row++) total[row] = sum[2 * row] + sum[2 * row + 1];
}

DEVICE void start_mixing(const attention *a, int head, const u32 *weights, float *mixed, int keys) {
  shared_matrix first = matrix_plus(pinned(a->values), channel_offset(head * HEAD, KEY_ROWS, KEY_BOX));
  begin_products();
  UNROLL for (int key = 0; key < keys; key += 16) {
    multiply_words(HEAD, mixed, weights + key / 4, matrix_plus(first, key * KEY_BOX), 1, key > 0);
  }
  commit_products();
}

DEVICE void store_context(const attention *a, int head, float *mixed, const float *factor) {
  pin_sums(mixed, HEAD_SUMS);
  UNROLL for (int i = 0; i < HEAD_SUMS; i += 4) {
    u32 words[2];
    UNROLL for (int row = 0; row < 2; row++) {
      words[row] = pack(DTYPE, mixed[i + 2 * row] * factor[row], mixed[i + 2 * row + 1] * factor[row]);
    }
    store_words(head_words(a->queries, head, i / 4), words, 2);
  }
  if (!QUERIES_IN_SHARED) turn_heads(a->queries);
}

/* Takes every TEAM'th head from the `member`th on. The loop has one copy of the softmax, to spare the instruction
 * cache. */
DEVICE void attend(const attention *a, int member, int keys) {
  float scores[SPAN / 2] = {0}, mixed[HEAD_SUMS] = {0};
  u32 query[QUERY_WORDS], weights[SPAN / 4];
  int head = member;
  load_query(a, head, query);
  if (RUNS_AHEAD) {
    start_scores(a, head, query, scores, keys);
    await_products(0);
  }
  ROLLED do {
    if (!RUNS_AHEAD) {
      start_scores(a, head, query, scores, keys);
      await_products(0);
    }
    float total[2], factor[2];
    weigh(a, scores, keys, total);
    pack_operand(weights, scores, keys / 2);

    int next = head + TEAM < HEADS ? head + TEAM : head; /* scores that nobody reads cost less than a branch */
    if (RUNS_AHEAD) load_query(a, next, query);
    start_mixing(a, head, weights, mixed, keys);
    if (RUNS_AHEAD) start_scores(a, next, query, scores, keys);
    UNROLL for (int row = 0; row < 2; row++) factor[row] = fast_reciprocal(lanes_sum(total[row], 4));
    await_products(0);
    store_context(a, head, mixed, factor);
    if (!RUNS_AHEAD && HEADS > TEAM) load_query(a, next, query);
    head += TEAM;
  }
  while (head < HEADS && HEADS > TEAM)
    ;
}

#endif
