/* ptx/copy.cuh. A copy poisons its destination when it starts, and delivers only when it is waited for. */
#include "ptx/copy.cuh"
#include "machine/machine.h"

#include <string.h>

static void start_copy(void *to, const void *from, int bytes, int present) {
  const char *what = "copy_async()";
  gpu_thread *thread = gpu.thread;
  if (gpu.launch->kernel->entry->arch < 80) fault("%s needs sm_80", what);
  if (thread->copy_count == MAX_COPIES) fault("more than %d copies of one thread are in flight", MAX_COPIES);
  int offset = shared_offset(to, bytes, bytes, what);
  if (present) global_access(from, present, bytes, what);
  shared_write(thread->block, offset, bytes, what);
  memset(to, 0xFF, bytes);
  thread->block->copies[thread->index][thread->copy_count++] =
      (gpu_copy){from, offset, bytes, present, thread->copy_groups};
  thread->block->loads++;
}

void copy_async(void *to, const void *from, int bytes) {
  if (bytes != 8 && bytes != 16) fault("copy_async() cannot move %d bytes", bytes);
  start_copy(to, from, bytes, bytes);
}

void copy_async_padded(void *to, const void *from, int present) {
  if (present < 0 || present > CHUNK) fault("copy_async_padded() cannot read %d bytes", present);
  if ((uintptr_t)from % CHUNK) fault("misaligned copy_async_padded(): %p is not a multiple of %d", from, CHUNK);
  start_copy(to, from, CHUNK, present);
}

void copy_async_word(u32 *to, const void *from, int present) {
  if (present < 0 || present > (int)sizeof *to) fault("copy_async_word() cannot read %d bytes", present);
  start_copy(to, from, sizeof *to, present);
}

void copy_commit(void) { gpu.thread->copy_groups++; }

void copy_wait(int pending) {
  gpu_thread *thread = gpu.thread;
  gpu_block *block = thread->block;
  gpu_copy *copies = block->copies[thread->index];
  int done = 0;
  for (; done < thread->copy_count && copies[done].group < thread->copy_groups - pending; done++) {
    memset(block->shared + copies[done].offset, 0, copies[done].bytes);
    if (copies[done].present) memcpy(block->shared + copies[done].offset, copies[done].from, copies[done].present);
  }
  block->loads -= done;
  thread->copy_count -= done;
  memmove(copies, copies + done, thread->copy_count * sizeof *copies);
}

/* What a barrier hands over needs no proxy fence. */
void copy_arrive(u64 *barrier) {
  gpu_thread *thread = gpu.thread;
  for (int i = 0; i < thread->copy_count; i++)
    thread->block->chunks[thread->block->copies[thread->index][i].offset / CHUNK].writer = 0;
  copy_commit();
  copy_wait(0);
  barrier_arrive(barrier);
}

void load_constant_words(u32 *words, const void *from, int count) {
  if (count != 2 && count != 4) fault("load_constant_words() cannot load %d words", count);
  int bytes = count * (int)sizeof *words;
  global_access(from, bytes, bytes, "load");
  memcpy(words, from, bytes);
}

void start_loads_here(bool never) {
  if (never) fault("start_loads_here() traps");
}
