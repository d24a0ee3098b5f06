/* What all the kernels on tensor cores share: score masks, stores and the schedule. Plain C.
 * A tile of tokens is BOXES boxes side by side, each with rows of WIDTH bytes, and products run over HEAD channels. */
#ifndef KILN_OPS_ATTENTION_TILED_CUH
#define KILN_OPS_ATTENTION_TILED_CUH

#include "ops/attention/softmax.cuh"
#include "ptx/staging.cuh"

/* Adds the score mask. The lane's rows of it start at `rows`, its columns are `step` apart, and the tile starts at
 * column `first`. A hidden score is -inf whatever it was.
 * It passes over runs that lie before the sequence. That branch is what stops ptxas from starting every load at once,
 * and spilling. */
DEVICE void add_biases(const attention_problem *p, int dtype, float *scores, int count, const i64 rows[2], i64 step,
                       int first) {
  enum { RUN = 32 }; /* of a lane's scores */
  UNROLL for (int run = 0; run < count; run += RUN) {
    int end = min_int(run + RUN, count);
    if ((int)opaque((u32)first) + sum_column(end) <= 0) continue;
    int column = (int)opaque((u32)(first + lane_column()));
    UNROLL for (int i = run; i < end; i++) {
      float bias = bias_at(p, dtype, rows[sum_half(i)] + max_int(column + sum_column(i), 0) * step);
      scores[i] = bias == -infinity() ? bias : scores[i] + bias;
    }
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
  const bool by_matrix = dtype != F32 && __CUDA_ARCH__ >= 900;
  int lane = (int)(opaque((u32)thread_index()) % WARP); /* or what follows from it is held through the main loop */
  char *start = (char *)to.tensor->data + to.offset * size;
  UNROLL for (int first = 0; first < channels; first += width / size) {
    warp_sync();
    if (!by_matrix) store_sums(box, width, dtype, sums + first / 2);
    UNROLL for (int i = 0; i < width / 32 && by_matrix; i++) { /* likewise, but from the hidden lane */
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
