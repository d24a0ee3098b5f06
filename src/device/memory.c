#include "device/memory.h"

#include "base/system.h"
#include "device/driver.h"
#include "device/gpu.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static kiln_mutex pool_mutex = KILN_MUTEX_INIT;
static cu_pool pools[KILN_MAX_GPUS];

static kiln_status allocate_on_host(uint64_t bytes, void **memory) {
  uint64_t rounded = (bytes | (KILN_MEMORY_ALIGNMENT - 1)) + 1;
  *memory = rounded ? aligned_alloc(KILN_MEMORY_ALIGNMENT, rounded) : NULL;
  return *memory ? KILN_OK : KILN_FAIL(KILN_OUT_OF_MEMORY, "cannot allocate %" PRIu64 " bytes on the CPU", bytes);
}

static kiln_status explain(kiln_status status, int32_t device, uint64_t bytes) {
  if (status == KILN_OK) return KILN_OK;
  return KILN_FAIL(status, "cannot allocate %" PRIu64 " bytes on GPU %d: %s", bytes, device, kiln_last_error());
}

kiln_status kiln_allocate(int32_t device, uint64_t bytes, void **memory) {
  if (!memory) return KILN_FAIL(KILN_INVALID, "there is nowhere to put the memory: the pointer is NULL");
  *memory = NULL;
  if (device == KILN_CPU) return allocate_on_host(bytes, memory);
  kiln_visit visit;
  KILN_TRY(kiln_device_enter(device, &visit));
  kiln_status status = KILN_CUDA(cuMemAlloc, memory, bytes ? bytes : 1);
  kiln_device_leave(visit);
  return explain(status, device, bytes);
}

void kiln_free(int32_t device, void *memory) {
  kiln_visit visit;
  if (device == KILN_CPU) {
    free(memory);
  } else if (memory && kiln_device_enter(device, &visit) == KILN_OK) {
    int mode = kiln_capture_relax(); /* a garbage collector may call this in the middle of a capture */
    kiln_driver.cuMemFree(memory);
    kiln_capture_restore(mode);
    kiln_device_leave(visit);
  }
}

kiln_status kiln_copy(void *to, int32_t to_device, const void *from, int32_t from_device, uint64_t bytes,
                      void *stream) {
  if (bytes == 0) return KILN_OK;
  if (!to || !from) return KILN_FAIL(KILN_INVALID, "cannot copy %s NULL", to ? "from" : "to");
  if (to_device == KILN_CPU && from_device == KILN_CPU) {
    memmove(to, from, bytes);
    return KILN_OK;
  }
  kiln_visit visit;
  KILN_TRY(kiln_device_enter(to_device == KILN_CPU ? from_device : to_device, &visit));
  kiln_status status = KILN_CUDA(cuMemcpyAsync, to, from, bytes, stream);
  if (status == KILN_OK && (to_device == KILN_CPU || from_device == KILN_CPU))
    status = KILN_CUDA(cuStreamSynchronize, stream);
  kiln_device_leave(visit);
  return status;
}

kiln_status kiln_memory_set(int32_t device, void *memory, unsigned char value, uint64_t bytes, void *stream) {
  if (bytes == 0) return KILN_OK;
  if (device == KILN_CPU) {
    memset(memory, value, bytes);
    return KILN_OK;
  }
  kiln_visit visit;
  KILN_TRY(kiln_device_enter(device, &visit));
  kiln_status status = KILN_CUDA(cuMemsetD8Async, memory, value, bytes, stream);
  kiln_device_leave(visit);
  return status;
}

/* The device's default pool gives its memory back at every synchronisation, and is not Kiln's to reconfigure. */
static kiln_status create_pool(int device, cu_pool *pool) {
  const kiln_target *target;
  KILN_TRY(kiln_target_of_device(device, &target));
  cu_pool_properties properties = {
      .allocation_type = CU_ALLOCATION_PINNED, .location_type = CU_LOCATION_DEVICE, .location_id = device};
  uint64_t kept_bytes = (uint64_t)target->memory_bytes / 16;
  int mode = kiln_capture_relax();
  kiln_status status = KILN_CUDA(cuMemPoolCreate, pool, &properties);
  if (status == KILN_OK) status = KILN_CUDA(cuMemPoolSetAttribute, *pool, CU_POOL_RELEASE_THRESHOLD, &kept_bytes);
  kiln_capture_restore(mode);
  return status;
}

kiln_status kiln_pool_allocate(void *unused, int32_t device, uint64_t bytes, void *stream, void **memory) {
  (void)unused;
  if (device == KILN_CPU) return allocate_on_host(bytes, memory);
  kiln_mutex_lock(&pool_mutex);
  kiln_status status = pools[device] ? KILN_OK : create_pool(device, &pools[device]);
  cu_pool pool = pools[device];
  kiln_mutex_unlock(&pool_mutex);
  if (status == KILN_OK) status = KILN_CUDA(cuMemAllocFromPoolAsync, memory, bytes, pool, stream);
  return explain(status, device, bytes);
}

void kiln_pool_release(void *unused, int32_t device, void *memory, void *stream) {
  (void)unused;
  if (device == KILN_CPU)
    free(memory);
  else
    kiln_driver.cuMemFreeAsync(memory, stream);
}
