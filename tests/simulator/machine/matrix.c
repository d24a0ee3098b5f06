/* ptx/matrix.cuh. */
#include "ptx/matrix.cuh"
#include "machine/machine.h"

typedef struct {
  u32 *row;
  u32 words[4];
} share;

/* Where a lane's word of matrix `m` is in shared memory. */
static u32 *word_of(void *const *brought, int lane, int m) {
  return ((share *)brought[8 * m + lane / 4])->row + lane % 4;
}

static void scatter(void *const *brought) {
  for (int lane = 0; lane < WARP; lane++)
    for (int m = 0; m < 4; m++) *word_of(brought, lane, m) = ((share *)brought[lane])->words[m];
}

static void gather(void *const *brought) {
  for (int lane = 0; lane < WARP; lane++)
    for (int m = 0; m < 4; m++) ((share *)brought[lane])->words[m] = *word_of(brought, lane, m);
}

static void gather_transposed(void *const *brought) {
  for (int lane = 0; lane < WARP; lane++) {
    for (int m = 0; m < 4; m++) {
      const share *low = brought[8 * m + lane % 4 * 2], *high = brought[8 * m + lane % 4 * 2 + 1];
      ((share *)brought[lane])->words[m] = ((u16 *)low->row)[lane / 4] | (u32)((u16 *)high->row)[lane / 4] << 16;
    }
  }
}

/* The check comes after the meeting, since a lane that is still on its way may be the one to wait for the row. */
void store_matrices(void *row, const u32 *words) {
  const char *what = "store_matrices()";
  if (gpu.launch->kernel->entry->arch < 90) fault("%s needs sm_90", what);
  int offset = shared_offset(row, CHUNK, CHUNK, what);
  warp_meet("the whole warp at store_matrices()", &(share){row, {words[0], words[1], words[2], words[3]}}, scatter);
  shared_write(gpu.thread->block, offset, CHUNK, what);
}

static void load(u32 *words, const void *row, const char *meeting, void (*act)(void *const *brought)) {
  const char *what = "load_matrices()";
  int offset = shared_offset(row, CHUNK, CHUNK, what);
  share mine = {.row = (u32 *)row};
  warp_meet(meeting, &mine, act);
  shared_read(gpu.thread->block, offset, CHUNK, what);
  for (int m = 0; m < 4; m++) words[m] = mine.words[m];
}

void load_matrices(u32 *words, const void *row) { load(words, row, "the whole warp at load_matrices()", gather); }

void load_matrices_transposed(u32 *words, const void *row) {
  load(words, row, "the whole warp at load_matrices_transposed()", gather_transposed);
}
