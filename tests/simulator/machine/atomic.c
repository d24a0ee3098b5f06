/* ptx/atomic.cuh. */
#include "ptx/atomic.cuh"
#include "machine/machine.h"

/* A thread that has read one value this often sleeps until the next atomic addition, so that a spin which nothing will
 * end is seen as a deadlock. */
enum { MAX_POLLS = 4096 };

static void wake_pollers(void) {
  if (!gpu.parked) return;
  gpu.parked = false;
  for (gpu_cluster *cluster = gpu.resident; cluster; cluster = cluster->next)
    for (int rank = 0; rank < gpu.launch->cluster; rank++) wake(cluster->blocks[rank], &gpu.parked);
}

u32 atomic_add_u32(u32 *counter, u32 value) {
  global_access(counter, sizeof *counter, sizeof *counter, "atomic addition");
  u32 before = *counter;
  *counter += value;
  wake_pollers();
  return before;
}

void atomic_add_float(float *sum, float value) {
  global_access(sum, sizeof *sum, sizeof *sum, "atomic addition");
  *sum += value;
}

/* Lingering lets a waiting block act on the signal before this thread's later stores. */
u32 add_acquire_release(u32 *counter, u32 value) {
  u32 before = atomic_add_u32(counter, value);
  if (gpu.thread->block->cluster->late_waits) linger();
  return before;
}

void add_release(u32 *counter, u32 value) { add_acquire_release(counter, value); }

u32 load_acquire(const u32 *counter) {
  gpu_thread *thread = gpu.thread;
  global_access(counter, sizeof *counter, sizeof *counter, "load_acquire()");
  if (counter != thread->polled_counter || *counter != thread->polled_value) thread->polls = 0;
  thread->polled_counter = counter, thread->polled_value = *counter;
  gpu.polled = true;
  if (++thread->polls > MAX_POLLS) {
    gpu.parked = true;
    wait_on(&gpu.parked, "a change to the counter that load_acquire() polls");
  } else {
    linger();
  }
  return *counter;
}
