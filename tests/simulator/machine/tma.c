/* ptx/tma.cuh, and a pair's loads. */
#include "ptx/tma.cuh"
#include "machine/machine.h"
#include "ptx/tcgen05.cuh"

#include <string.h>

enum { BOX_ALIGNMENT = 128 };

static const map_fields *fields_of(const tensor_map *map) {
  const map_fields *fields = (const map_fields *)map;
  if ((uintptr_t)map % 64 || fields->mark != MAP_MARK)
    fault("illegal tensor map: it is misaligned or was never encoded");
  return fields;
}

static int box_bytes(const map_fields *map) {
  int bytes = map->element_bytes;
  for (int axis = 0; axis < map->rank; axis++) bytes *= map->box[axis];
  return bytes;
}

/* Checks a copy, and gives the box's offset in shared memory. */
static int check_copy(const map_fields *map, const void *box, const int *at, int rank, const char *what) {
  if (map->rank != rank) fault("%s has %d coordinates, but its tensor map has rank %d", what, rank, map->rank);
  if ((i64)at[0] * map->element_bytes % CHUNK) fault("misaligned %s: it starts at element %d of a row", what, at[0]);
  return shared_offset(box, box_bytes(map), BOX_ALIGNMENT, what);
}

/* The start of the tensor's row that is row `row` of the box; NULL if that is outside the tensor. */
static char *tensor_row(const map_fields *map, const int *at, int row) {
  char *start = map->data;
  for (int axis = 1; axis < map->rank; axis++) {
    i64 index = (i64)at[axis] + row % map->box[axis];
    if (index < 0 || index >= (i64)map->shape[axis]) return NULL;
    start += index * map->strides[axis - 1];
    row /= map->box[axis];
  }
  return start;
}

/* Moves the part of a box that is inside the tensor. The swizzle goes by the shared address, not by the box's row. */
static void move_box(const map_fields *map, const int *at, char *shared, int offset, bool loads, bool adds) {
  int width = map->box[0] * map->element_bytes, rows = box_bytes(map) / width;
  i64 left = (i64)at[0] * map->element_bytes;
  i64 row_bytes = (i64)map->shape[0] * map->element_bytes;
  if (!loads) row_bytes = kiln_round_up(row_bytes, CHUNK); /* as on hardware, a store finishes a row's last 16 bytes */
  i64 begin = kiln_max(0, -left), end = kiln_min(width, row_bytes - left);
  for (int row = 0; row < rows && begin < end; row++) {
    char *start = tensor_row(map, at, row);
    if (!start) continue;
    global_access(start + left + begin, end - begin, 1, loads ? "TMA load" : "TMA store");
    for (i64 byte = begin; byte < end; byte += CHUNK) {
      char *near = shared + swizzled(offset + row * width + (int)byte, map->swizzle_bytes), *far = start + left + byte;
      for (int i = 0; adds && i < CHUNK / 4; i++) ((float *)far)[i] += ((const float *)near)[i];
      if (!adds) memcpy(loads ? near : far, loads ? far : near, kiln_min(CHUNK, end - byte));
    }
  }
}

void tma_prefetch_map(const tensor_map *map) { fields_of(map); }

static void round_to_tf32(u32 *words, int count) {
  for (u32 *word = words; word < words + count; word++)
    if ((*word & 0x7F800000) != 0x7F800000) *word = (*word + 0xFFF + (*word >> 13 & 1)) & ~0x1FFFU;
}

static void load(gpu_block *block, gpu_block *signalled, void *to, const tensor_map *encoded, mbarrier *barrier,
                 const int *at, int rank) {
  const map_fields *map = fields_of(encoded);
  int offset = check_copy(map, to, at, rank, "TMA load"), bytes = box_bytes(map);
  memset(async_write_signalling(block, offset, bytes, signalled, barrier, "TMA load"), 0, bytes);
  move_box(map, at, block->shared, offset, true, false);
  if (map->tf32) round_to_tf32((u32 *)(block->shared + offset), bytes / 4);
  for (int i = offset / CHUNK; i < (offset + bytes) / CHUNK; i++) block->chunks[i].swizzle = (u8)map->swizzle_bytes;
}

void tma_load_3d(void *to, const tensor_map *map, mbarrier *barrier, int x, int y, int z) {
  load(gpu.thread->block, gpu.thread->block, to, map, barrier, (int[]){x, y, z}, 3);
}

void tma_load_4d(void *to, const tensor_map *map, mbarrier *barrier, int x, int y, int z, int w) {
  load(gpu.thread->block, gpu.thread->block, to, map, barrier, (int[]){x, y, z, w}, 4);
}

void tma_multicast_3d(void *to, const tensor_map *map, mbarrier *barrier, int x, int y, int z, u16 ranks) {
  for (int rank = 0; rank < MAX_CLUSTER; rank++) {
    gpu_block *peer = ranks >> rank & 1 ? cluster_peer(rank, "a multicast") : NULL;
    if (peer) load(peer, peer, to, map, barrier, (int[]){x, y, z}, 3);
  }
}

void tma_pair_load_3d(void *to, const tensor_map *map, mbarrier *barrier, int x, int y, int z) {
  if (gpu.launch->cluster != 2) fault("a pair is a cluster of 2, not %d", gpu.launch->cluster);
  load(gpu.thread->block, cluster_peer(0, "a pair's load"), to, map, barrier, (int[]){x, y, z}, 3);
}

void async_proxy_fence(void) { gpu.thread->proxy_fences++; }

static void move_out(const gpu_store *issued) {
  gpu_block *block = gpu.thread->block;
  const char *from = block->shared + issued->offset;
  if (!issued->run)
    move_box(fields_of(&issued->map), issued->at, block->shared, issued->offset, false, issued->adds);
  else if (!issued->adds)
    memcpy(issued->run, from, issued->bytes);
  else
    for (int i = 0; i < issued->bytes / 4; i++) ((float *)issued->run)[i] += ((const float *)from)[i];
}

/* A store owns its shared memory until it is waited for. Its data moves at once, or only then. */
static void issue(gpu_store issued) {
  gpu_block *block = gpu.thread->block;
  if (block->store_count == MAX_STORES) fault("more than %d TMA stores are issued with no wait", MAX_STORES);
  async_read_begin(block, issued.offset, issued.bytes, "TMA store");
  issued.issuer = gpu.thread, issued.group = gpu.thread->store_groups;
  block->stores[block->store_count++] = issued;
  if (!block->cluster->late_waits) move_out(&issued);
}

static void store(const tensor_map *encoded, const void *from, const int *at, bool adds) {
  enum { RANK = 3 };
  const map_fields *map = fields_of(encoded);
  gpu_store issued = {.map = *encoded, .offset = check_copy(map, from, at, RANK, "TMA store"), .bytes = box_bytes(map)};
  for (int axis = 0; axis < RANK; axis++)
    if (at[axis] < 0) fault("a TMA store has the negative coordinate %d", at[axis]);
  issued.adds = adds;
  memcpy(issued.at, at, RANK * sizeof *at);
  issue(issued);
}

static void store_run(void *to, const void *from, int bytes, bool adds) {
  if (bytes <= 0 || bytes % CHUNK) fault("a bulk store has %d bytes, which is no multiple of %d", bytes, CHUNK);
  global_access(to, bytes, CHUNK, "bulk store");
  issue(
      (gpu_store){.offset = shared_offset(from, bytes, CHUNK, "bulk store"), .bytes = bytes, .run = to, .adds = adds});
}

void bulk_store(void *to, const void *from, int bytes) { store_run(to, from, bytes, false); }
void bulk_add(float *to, const float *from, int bytes) { store_run(to, from, bytes, true); }

void tma_store_3d(const tensor_map *map, const void *from, int x, int y, int z) {
  store(map, from, (int[]){x, y, z}, false);
}

void tma_add_3d(const tensor_map *map, const void *from, int x, int y, int z) {
  store(map, from, (int[]){x, y, z}, true);
}

void tma_store_commit(void) { gpu.thread->store_groups++; }

static bool covered(const gpu_store *issued, int pending) {
  return issued->issuer == gpu.thread && issued->group < gpu.thread->store_groups - pending;
}

void tma_store_wait(int pending) {
  gpu_block *block = gpu.thread->block;
  bool late = block->cluster->late_waits;
  if (late && gpu.thread->store_groups) linger();
  int kept = 0;
  for (const gpu_store *issued = block->stores; issued < block->stores + block->store_count; issued++) {
    if (!covered(issued, pending)) {
      block->stores[kept++] = *issued;
      continue;
    }
    if (late) move_out(issued);
    async_read_end(block, issued->offset, issued->bytes);
  }
  block->store_count = kept;
}

void tma_store_finish(void) { tma_store_wait(0); }
