/* Device memory: host memory that is listed, so that every access can be checked against the list. */
#include "driver/driver.h"

#include <string.h>

/* The margin on each side keeps a near miss from landing in another allocation. */
enum { ALIGNMENT = 256, MARGIN = 4096, HINTS = 1024 };

static allocation **allocations; /* in order of address */
static size_t count, capacity, used[MAX_DEVICES];

/* How many allocations start, margin included, at or below `pointer`. */
static size_t count_below(const void *pointer) {
  size_t low = 0, high = count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if ((uintptr_t)allocations[middle]->data - MARGIN <= (uintptr_t)pointer)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

static bool is_near(const allocation *memory, const void *pointer) {
  return (uintptr_t)pointer - ((uintptr_t)memory->data - MARGIN) < MARGIN + memory->bytes + MARGIN;
}

/* Every access of a kernel comes here, so each page remembers where its last search ended. */
static allocation *find(const void *pointer) {
  static size_t hints[HINTS];
  size_t *hint = &hints[(uintptr_t)pointer / MARGIN % HINTS];
  if (*hint < count && is_near(allocations[*hint], pointer)) return allocations[*hint];
  *hint = count_below(pointer) - 1;
  return *hint < count && is_near(allocations[*hint], pointer) ? allocations[*hint] : NULL;
}

allocation *allocation_near(const void *pointer) {
  allocation *memory = find(pointer);
  return memory && memory->live ? memory : NULL;
}

/* The caller holds the one reference. */
static cu_result reserve(int device, size_t bytes, allocation **reserved) {
  void *start = NULL;
  if (bytes > pose()->memory_bytes - used[device] || posix_memalign(&start, ALIGNMENT, MARGIN + bytes + MARGIN))
    return refuse(CU_ERROR_OUT_OF_MEMORY, "out of memory: %zu bytes on GPU %d", bytes, device);
  allocation *memory = *reserved = needed(malloc(sizeof *memory));
  *memory = (allocation){.data = (char *)start + MARGIN, .bytes = bytes, .device = device, .references = 1};
  if (count == capacity) {
    capacity = 2 * capacity + 64;
    allocations = needed(realloc(allocations, capacity * sizeof(allocation *)));
  }
  size_t place = count_below(start);
  memmove(allocations + place + 1, allocations + place, (count++ - place) * sizeof(allocation *));
  allocations[place] = memory;
  used[device] += bytes;
  return 0;
}

void allocation_release(allocation *memory) {
  if (--memory->references) return;
  size_t place = count_below(memory->data) - 1;
  memmove(allocations + place, allocations + place + 1, (--count - place) * sizeof(allocation *));
  used[memory->device] -= memory->bytes;
  free(memory->data - MARGIN);
  free(memory);
}

/* Coming to life and ending are work for a stream, since a graph repeats them at one address. */
static cu_result begin_life(const stream_work *work) {
  allocation *memory = work->memory;
  if (memory->live) return refuse(CU_ERROR_INVALID_VALUE, "a graph runs again before the memory it allocates is freed");
  memory->live = true;
  memory->references++;
  memset(memory->data, POISON, memory->bytes);
  return 0;
}

static cu_result end_life(const stream_work *work) {
  if (!work->memory->live) return refuse(CU_ERROR_INVALID_VALUE, "device memory is freed twice");
  work->memory->live = false;
  allocation_release(work->memory);
  return 0;
}

static cu_result find_start(void *pointer, allocation **memory) {
  *memory = find(pointer);
  if (*memory && (*memory)->data == pointer) return 0;
  return refuse(CU_ERROR_INVALID_VALUE, "%p, being freed, is not the start of a device allocation", pointer);
}

cu_result cuMemAlloc_v2(void **memory, size_t bytes) {
  LOCKED;
  int device = 0;
  stream_work work = {0};
  TRY(current_device(&device));
  TRY(check_outside_capture("cuMemAlloc"));
  if (!bytes) return refuse(CU_ERROR_INVALID_VALUE, "cuMemAlloc of 0 bytes");
  TRY(reserve(device, bytes, &work.memory));
  *memory = work.memory->data;
  begin_life(&work);
  allocation_release(work.memory);
  return 0;
}

cu_result cuMemFree_v2(void *memory) {
  LOCKED;
  stream_work work = {0};
  if (!memory) return 0;
  TRY(check_outside_capture("cuMemFree"));
  TRY(find_start(memory, &work.memory));
  return end_life(&work);
}

/* ---- Pools ---- */

static struct cu_pool_ { int device; } pools[MAX_DEVICES];

cu_result cuMemPoolCreate(cu_pool *pool, const cu_pool_properties *properties) {
  LOCKED;
  if (properties->allocation_type != CU_ALLOCATION_PINNED || properties->location_type != CU_LOCATION_DEVICE)
    return refuse(CU_ERROR_INVALID_VALUE, "a pool must be of pinned memory on a device");
  TRY(check_device(properties->location_id));
  TRY(check_outside_capture("cuMemPoolCreate"));
  *pool = &pools[properties->location_id];
  (*pool)->device = properties->location_id;
  return 0;
}

cu_result cuMemPoolSetAttribute(cu_pool pool, int attribute, void *value) {
  if (pool && value && attribute == CU_POOL_RELEASE_THRESHOLD) return 0;
  return refuse(CU_ERROR_INVALID_VALUE, "pool attribute %d is not simulated", attribute);
}

cu_result cuMemAllocFromPoolAsync(void **memory, size_t bytes, cu_pool pool, void *stream) {
  LOCKED;
  stream_work work = {.run = begin_life};
  *memory = NULL;
  if (!pool) return refuse(CU_ERROR_INVALID_VALUE, "the pool is NULL");
  if (!bytes) return 0;
  TRY(reserve(pool->device, bytes, &work.memory));
  cu_result result = stream_submit(stream, work);
  if (!result) *memory = work.memory->data;
  allocation_release(work.memory);
  return result;
}

cu_result cuMemFreeAsync(void *memory, void *stream) {
  LOCKED;
  stream_work work = {.run = end_life};
  if (!memory) return 0;
  TRY(find_start(memory, &work.memory));
  return stream_submit(stream, work);
}

/* ---- Copies ---- */

/* What is not in or beside an allocation counts as host memory. */
static cu_result check_range(const void *pointer, size_t bytes, const char *what) {
  const allocation *memory = find(pointer);
  if (!pointer) return refuse(CU_ERROR_INVALID_VALUE, "%s is NULL", what);
  if (!memory || (memory->live && allocation_holds(memory, pointer, bytes))) return 0;
  return refuse(CU_ERROR_INVALID_VALUE, "%s is out of bounds: %zu bytes at offset %td of %s allocation of %zu", what,
                bytes, (const char *)pointer - memory->data, memory->live ? "an" : "a freed", memory->bytes);
}

static cu_result copy(const stream_work *work) {
  TRY(check_range(work->to, work->bytes, "a copy's destination"));
  TRY(check_range(work->from, work->bytes, "a copy's source"));
  memmove(work->to, work->from, work->bytes);
  return 0;
}

cu_result cuMemcpyAsync(void *to, const void *from, size_t bytes, void *stream) {
  return bytes ? stream_submit(stream, (stream_work){.run = copy, .to = to, .from = from, .bytes = bytes}) : 0;
}

static cu_result fill(const stream_work *work) {
  if (!find(work->to)) return refuse(CU_ERROR_INVALID_VALUE, "%p, being filled, is not device memory", work->to);
  TRY(check_range(work->to, work->bytes, "the memory to fill"));
  memset(work->to, work->value, work->bytes);
  return 0;
}

cu_result cuMemsetD8Async(void *memory, unsigned char value, size_t bytes, void *stream) {
  return bytes ? stream_submit(stream, (stream_work){.run = fill, .to = memory, .value = value, .bytes = bytes}) : 0;
}
