/* What the three Hopper kernels share: their two kinds of product, their loads and stores, and their schedule.
 * A tile of tokens is BOXES boxes side by side, each with rows of WIDTH bytes, and products run over HEAD channels. */
#ifndef KILN_OPS_ATTENTION_HOPPER_CUH
#define KILN_OPS_ATTENTION_HOPPER_CUH

#include "ops/attention/softmax.cuh"
#include "ptx/ring.cuh"
#include "ptx/staging.cuh"
#include "ptx/wgmma.cuh"

/* Where a ring's nth use is. */
DEVICE ring_position nth_use(u32 nth, u32 stages) {
  ring_position at = {nth % stages, nth / stages & 1};
  return at;
}

/* The first half of ring_acquire(), for a producer that writes to the stage itself. */
DEVICE void ring_wait_empty(stage_barriers *ring, ring_position at) {
  barrier_wait(&ring[at.stage].empty, at.parity ^ 1);
}

DEVICE void load_tile(u8 *tile, int rows, const tensor_map *map, mbarrier *full, int batch, int head, int token) {
  UNROLL for (int box = 0; box < BOXES; box++) {
    tma_load_4d(tile + box * rows * WIDTH, map, full, box * WIDTH / 2, token, head, batch);
  }
}

/* With the lower word hidden from it, the compiler steps through a tile in 32 bits, and not with 64-bit carries. */
DEVICE u64 describe(const u8 *tile, int box_bytes) {
  u64 descriptor = describe_tile(tile, WIDTH, box_bytes);
  u32 low = (u32)descriptor;
  wgmma_pin_words(&low, 1);
  return descriptor >> 32 << 32 | low;
}

/* Starts sums = a @ b', for 64 rows of a tile of `a_rows`, and all `n` rows of another. */
#define start_scores(n, sums, a, a_rows, b)                                          \
  do {                                                                               \
    u64 left = describe(a, 0), right = describe(b, 0);                               \
    wgmma_fence();                                                                   \
    UNROLL for (int byte = 0; byte < 2 * HEAD; byte += 32) {                         \
      int box = byte / WIDTH * WIDTH, inside = byte % WIDTH;                         \
      wgmma_shared(n, DTYPE, sums, descriptor_plus(left, box *(a_rows) + inside), 0, \
                   descriptor_plus(right, box *(n) + inside), 0, byte > 0);          \
    }                                                                                \
    wgmma_commit();                                                                  \
  } while (0)

/* Starts sums += weights @ b, for `n` channels of a tile of `rows`. */
#define start_mixing(n, sums, weights, b, rows)                                                                       \
  do {                                                                                                                \
    u64 right = describe(b, (rows)*WIDTH);                                                                            \
    wgmma_pin(sums, (n) / 2);                                                                                         \
    wgmma_pin_words(weights, (rows) / 4);                                                                             \
    wgmma_fence();                                                                                                    \
    UNROLL for (int mixed_row = 0; mixed_row < (rows); mixed_row += 16) {                                             \
      wgmma_registers(n, DTYPE, sums, (weights) + mixed_row / 4, descriptor_plus(right, mixed_row * WIDTH), 1, true); \
    }                                                                                                                 \
    wgmma_commit();                                                                                                   \
  } while (0)

/* Adds the score mask. The lane's rows of it start at `rows`, its columns are `step` apart, and the tile starts at
 * column `first`. A hidden score is -inf whatever it was. */
DEVICE void add_biases(const attention_problem *p, int dtype, float *scores, int count, const i64 rows[2], i64 step,
                       int first) {
  u32 column = (u32)(first + lane_column());
  UNROLL for (int i = 0; i < count; i += 4) {
    wgmma_pin_words(&column, 1); /* or the compiler works out every address beforehand, and spills */
    UNROLL for (int j = 0; j < 4; j++) {
      float bias = bias_at(p, dtype, rows[j / 2] + max_int((int)column + j % 2, 0) * step);
      scores[i + j] = bias == -infinity() ? bias : scores[i + j] + bias;
    }
    column += 8;
  }
}

/* A warp's 16 rows of a result. */
typedef struct {
  const attention_tensor *tensor;
  i64 offset;   /* of the first row's first channel */
  int skipped;  /* rows that come before the sequence's start */
  int channels; /* that the tensor has from there on */
} destination;

/* Stores a warp's sums for `channels` channels. They pass through its box, so that each lane stores 16 bytes. */
DEVICE void store_rows(destination to, int dtype, u8 *box, int width, const float *sums, int channels) {
  const int size = SIZE_OF(dtype), pieces = width / 16;
  u32 thread = (u32)thread_index();
  wgmma_pin_words(&thread, 1); /* or the compiler keeps all that follows from it in registers, through the main loop */
  int lane = (int)(thread % WARP);
  char *start = (char *)to.tensor->data + to.offset * size;
  UNROLL for (int first = 0; first < channels; first += width / size) {
    warp_sync();
    if (dtype == F32) store_sums(box, width, dtype, sums + first / 2);
    UNROLL for (int i = 0; i < width / 32 && dtype != F32; i++) { /* likewise, but from the hidden lane */
      u32 words[4];
      pack_sums(words, sums + first / 2 + 8 * i, 8, dtype);
      store_matrices(box + (swizzle(lane % 16 * width + lane / 16 * 16, width) ^ 32 * i), words);
    }
    warp_sync();
    if (to.tensor->in_pieces) {
      UNROLL for (int pass = 0; pass < WARP_ROWS * pieces / WARP; pass++) {
        int row = pass * (WARP / pieces) + lane / pieces, channel = first + lane % pieces * 16 / size;
        u32 words[4];
        load_words(words, box + swizzle(row * width + lane % pieces * 16, width), 4);
        if (row >= to.skipped && channel < to.channels)
          store_words(start + (row * to.tensor->token + channel) * size, words, 4);
      }
      continue;
    }
    ROLLED for (int byte = lane * size; byte < WARP_ROWS * width; byte += WARP * size) {
      int row = byte / width, channel = first + byte % width / size;
      if (row >= to.skipped && channel < to.channels)
        store_float(start, dtype, row * to.tensor->token + channel * to.tensor->channel,
                    load_float(box + swizzle(byte, width), dtype, 0));
    }
  }
}

typedef struct {
  int head, tile; /* the head counts over all batches */
} work_item;

DEVICE work_item item_at(const attention_schedule *schedule, u32 item) {
  u32 first = item / (u32)(schedule->section * schedule->tiles) * (u32)schedule->section;
  u32 heads = (u32)min_int(schedule->section, schedule->heads - (int)first), rest = item - first * schedule->tiles;
  work_item found = {(int)(first + rest % heads), (int)(rest / heads)};
  return found;
}

/* With no survey, any tile may hold anything. */
DEVICE int survey_notes(const attention_survey *survey, int batch, int head, int query_tile, int key_tile) {
  if (!survey->tiles) return ATTENTION_SOME_SEEN | ATTENTION_SOME_ALTERED;
  return survey->tiles[batch * survey->batch + head * survey->head + query_tile * survey->query_tile + key_tile];
}

#endif
