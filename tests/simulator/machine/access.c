/* Checks every load and store of a kernel. Kernels are compiled with ThreadSanitizer's instrumentation but without its
 * library: the linker sends the calls here. So this works the same in any process, sanitised or not. */
#include "machine/machine.h"

static void check_alignment(const void *pointer, int alignment, const char *what) {
  if ((uintptr_t)pointer & (alignment - 1))
    fault("misaligned %s: %p is not a multiple of %d", what, pointer, alignment);
}

/* ---- Shared memory ---- */

int shared_offset(const void *pointer, size_t bytes, int alignment, const char *what) {
  intptr_t offset = (intptr_t)pointer - (intptr_t)gpu.thread->block->shared;
  if (offset < 0 || offset + (intptr_t)bytes > gpu.launch->shared_bytes)
    fault("%s out of bounds of shared memory: %zu bytes at offset %td of %d", what, bytes, offset,
          gpu.launch->shared_bytes);
  check_alignment(pointer, alignment, what);
  return (int)offset;
}

void shared_read(const gpu_block *block, int offset, int bytes, const char *what) {
  for (int i = offset / CHUNK; i * CHUNK < offset + bytes; i++)
    if (block->chunks[i].loading)
      fault("%s of shared offset %d, which a copy is still filling: wait for its barrier first", what, i * CHUNK);
}

void shared_write(gpu_block *block, int offset, int bytes, const char *what) {
  shared_read(block, offset, bytes, what);
  for (int i = offset / CHUNK; i * CHUNK < offset + bytes; i++) {
    gpu_chunk *chunk = &block->chunks[i];
    if (chunk->readers)
      fault("%s overwrites shared offset %d, which a product or TMA store is still reading", what, i * CHUNK);
    chunk->writer = block == gpu.thread->block ? gpu.thread->index + 1 : 0;
    chunk->swizzle = 0;
    chunk->writer_fences = gpu.thread->proxy_fences;
  }
}

void async_read_begin(gpu_block *block, int offset, int bytes, const char *what) {
  shared_read(block, offset, bytes, what);
  for (int i = offset / CHUNK; i * CHUNK < offset + bytes; i++) {
    gpu_chunk *chunk = &block->chunks[i];
    if (chunk->writer && block->threads[chunk->writer - 1].proxy_fences == chunk->writer_fences)
      fault("%s reads shared offset %d, but thread %d has not called async_proxy_fence() since it wrote there", what,
            i * CHUNK, chunk->writer - 1);
    chunk->readers++;
  }
}

void async_read_end(gpu_block *block, int offset, int bytes) {
  for (int i = offset / CHUNK; i * CHUNK < offset + bytes; i++) block->chunks[i].readers--;
}

/* ---- Global memory ---- */

static void check_global(const allocation *memory, const void *pointer, size_t bytes, int alignment, const char *what) {
  if (!memory) fault("%s out of bounds: %p is not device memory", what, pointer);
  if (!allocation_holds(memory, pointer, bytes))
    fault("%s out of bounds: %zu bytes at offset %td of an allocation of %zu", what, bytes,
          (const char *)pointer - memory->data, memory->bytes);
  if (memory->device != gpu.launch->device)
    fault("%s of memory on GPU %d by a kernel on GPU %d", what, memory->device, gpu.launch->device);
  if (gpu.launch->starts_early && !gpu.thread->awaited_previous)
    fault("%s of global memory before await_previous_kernel()", what);
  check_alignment(pointer, alignment, what);
}

void global_access(const void *pointer, size_t bytes, int alignment, const char *what) {
  check_global(allocation_near(pointer), pointer, bytes, alignment, what);
}

/* ---- Ordinary loads and stores ---- */

static void check_registers(const gpu_warp *warp, size_t offset, size_t bytes, bool writes) {
  for (const gpu_registers *held = warp->held; held < warp->held + warp->held_count; held++) {
    if (offset >= held->end || offset + bytes <= held->begin) continue;
    if (held->loading) fault("a register is used before tcgen05_load_wait() covers its load");
    if (held->sums) fault("an accumulator is %s before wgmma_wait() covers it", writes ? "written" : "read");
    if (writes) fault("a wgmma's register operand is written before wgmma_wait() covers it");
  }
}

static void check_memory(const void *pointer, size_t bytes, int alignment, bool writes) {
  const char *what = writes ? "store" : "load";
  gpu_block *block = gpu.thread->block;
  if ((uintptr_t)pointer - (uintptr_t)block < sizeof *block) {
    int offset = shared_offset(pointer, bytes, alignment, what);
    if (writes)
      shared_write(block, offset, (int)bytes, what);
    else
      shared_read(block, offset, (int)bytes, what);
    return;
  }
  const allocation *memory = allocation_near(pointer);
  if (!memory && !writes && library_holds(gpu.launch->kernel->library, pointer)) return; /* a table of constants */
  check_global(memory, pointer, bytes, alignment, what);
}

static inline void check(const void *pointer, size_t bytes, int alignment, bool writes) {
  const gpu_thread *thread = gpu.thread;
  size_t offset = (uintptr_t)pointer - (uintptr_t)thread->stack;
  if (offset >= STACK_BYTES)
    check_memory(pointer, bytes, alignment, writes);
  else if (thread->warp->held_count)
    check_registers(thread->warp, offset, bytes, writes);
}

/* compiler.c has the linker wrap each of these names. */
#define HOOK(name, parameters)                                      \
  SIMULATED void hook_##name parameters __asm__("__wrap___" #name); \
  void hook_##name parameters

#define SIZED_HOOKS(bytes)                                                               \
  HOOK(tsan_read##bytes, (const void *pointer)) { check(pointer, bytes, bytes, false); } \
  HOOK(tsan_write##bytes, (const void *pointer)) { check(pointer, bytes, bytes, true); }

SIZED_HOOKS(1)
SIZED_HOOKS(2)
SIZED_HOOKS(4)
SIZED_HOOKS(8)
SIZED_HOOKS(16)
HOOK(tsan_read_range, (const void *pointer, size_t bytes)) { check(pointer, bytes, 1, false); }
HOOK(tsan_write_range, (const void *pointer, size_t bytes)) { check(pointer, bytes, 1, true); }
HOOK(tsan_init, (void)) {}
HOOK(ubsan_handle_out_of_bounds, (const void *site, size_t index)) {
  (void)site;
  fault("index %d is out of bounds of its array", (int)index);
}
