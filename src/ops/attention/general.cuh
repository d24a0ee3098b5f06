/* What the general tier's forward and backward kernels share: tiles of fp32 rows in shared memory. */
#ifndef KILN_OPS_ATTENTION_GENERAL_CUH
#define KILN_OPS_ATTENTION_GENERAL_CUH

#include "ops/attention/sequence.cuh"

enum {
  CHANNELS = (HEAD + WARP - 1) / WARP, /* for each lane */
  PITCH = HEAD | 1                     /* odd, so that a column spans all banks */
};

/* Loads `count` tokens from `first` on. Row i is zero unless bit i of `present` is set. */
DEVICE void load_rows(const attention_problem *p, float rows[][PITCH], int count, u32 present,
                      const attention_tensor *tensor, i64 batch, int first, int head) {
  block_sync();
  for (int row = thread_index() / WARP; row < count; row += THREADS / WARP) {
    i64 page = batch;
    int slot = first + row;
    bool found = present >> row & 1 && (tensor == &p->q || find_page(p, &page, &slot));
    i64 start = found ? offset_of(tensor, page, slot, head) : 0;
    for (int channel = thread_index() % WARP; channel < HEAD; channel += WARP)
      rows[row][channel] = found ? load_float(tensor->data, DTYPE, start + channel * tensor->channel) : 0;
  }
  block_sync();
}

/* The products of `count` rows with this lane's row of the tile. */
DEVICE void multiply_rows(float *products, float rows[][PITCH], int count, float tile[][PITCH]) {
  UNROLL for (int r = 0; r < count; r++) products[r] = 0;
  for (int c = 0; c < HEAD; c++) {
    UNROLL for (int r = 0; r < count; r++) products[r] += rows[r][c] * tile[thread_index() % WARP][c];
  }
}

/* Adds the tile's rows, under each of `count` (up to 4) rows of weights, to this lane's channels. */
DEVICE void mix_rows(float sums[][CHANNELS], float weights[][WARP], int count, float tile[][PITCH]) {
  UNROLL for (int c = 0; c < CHANNELS; c++) {
    float mixed[4] = {0};
    for (int k = 0; k < WARP; k++) {
      float value = tile[k][min_int(c * WARP + thread_index() % WARP, HEAD - 1)];
      UNROLL for (int r = 0; r < count; r++) mixed[r] += weights[r][k] * value;
    }
    UNROLL for (int r = 0; r < count; r++) sums[r][c] += mixed[r];
  }
}

DEVICE void store_row(const attention_tensor *tensor, i64 offset, const float sums[CHANNELS], float factor) {
  UNROLL for (int c = 0; c < CHANNELS; c++) {
    int channel = c * WARP + thread_index() % WARP;
    if (channel < HEAD) store_float(tensor->data, tensor->dtype, offset + channel * tensor->channel, sums[c] * factor);
  }
}

#endif
