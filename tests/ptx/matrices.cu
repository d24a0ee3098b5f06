/* One warp moves four matrices. Lane l names row 31 - l of 32, so that a mistake in who names which row shows. */
#include "ptx/matrix.cuh"

KERNEL(load, probe_params) {
  int lane = thread_index();
  u32 *rows = (u32 *)shared_memory(), words[4];
  UNROLL for (int i = 0; i < 4; i++) rows[4 * lane + i] = ((const u32 *)params.in)[4 * lane + i];
  warp_sync();
  load_matrices(words, rows + 4 * (31 - lane));
  UNROLL for (int i = 0; i < 4; i++)((u32 *)params.out)[4 * lane + i] = words[i];
}

KERNEL(store, probe_params) {
  int lane = thread_index();
  u32 *rows = (u32 *)shared_memory(), words[4];
  UNROLL for (int i = 0; i < 4; i++) words[i] = ((const u32 *)params.in)[4 * lane + i];
  store_matrices(rows + 4 * (31 - lane), words);
  warp_sync();
  UNROLL for (int i = 0; i < 4; i++)((u32 *)params.out)[4 * lane + i] = rows[4 * lane + i];
}
