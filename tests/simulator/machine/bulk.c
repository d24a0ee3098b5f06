/* ptx/bulk.cuh. */
#include "ptx/bulk.cuh"
#include "machine/machine.h"

#include <string.h>

static void check_size(int bytes, const char *what) {
  if (bytes <= 0 || bytes % CHUNK) fault("%s of %d bytes, which is no positive multiple of %d", what, bytes, CHUNK);
}

void bulk_load(void *to, const void *from, int bytes, mbarrier *barrier) {
  const char *what = "bulk load";
  gpu_block *block = gpu.thread->block;
  check_size(bytes, what);
  global_access(from, bytes, CHUNK, what);
  memcpy(async_write_begin(block, shared_offset(to, bytes, CHUNK, what), bytes, barrier, what), from, bytes);
}

/* The source is read at once, so a change to it that comes too soon goes unnoticed. */
void bulk_send(void *place, int rank, int bytes, mbarrier *barrier) {
  const char *what = "bulk_send()";
  check_size(bytes, what);
  int offset = shared_offset(place, bytes, CHUNK, what);
  async_read_begin(gpu.thread->block, offset, bytes, what);
  memcpy(async_write_begin(cluster_peer(rank, what), offset, bytes, barrier, what), place, bytes);
  async_read_end(gpu.thread->block, offset, bytes);
}

void bulk_prefetch(const void *from, int bytes) {
  check_size(bytes, "prefetch");
  global_access(from, bytes, CHUNK, "prefetch");
}
