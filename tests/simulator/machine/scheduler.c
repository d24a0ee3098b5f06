/* Runs a launch. The warp of highest priority that can run does so until all of its lanes wait, which lets warps get
 * as far apart as their barriers allow. The seed draws the order of blocks, warps and lanes, and for each cluster
 * whether copies and waits end at once or only when nothing else can happen. Clusters run one after another, unless a
 * thread polls global memory: then as many start as the GPU can hold. */
#include "machine/machine.h"

#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>

gpu_state gpu;

/* A thread that lingers, or else a transfer. */
typedef struct {
  gpu_thread *thread;
  gpu_transfer transfer;
} delay;

static struct {
  fiber host, scheduler;
  u64 random;
  unsigned started, first; /* clusters */
  bool backwards, deadlocked;
  int resident_count;
  gpu_block *free_blocks;
  delay *delays;
  size_t delay_count, delay_capacity;
  char fault[512];
} run;

/* SplitMix64. */
static u32 draw(u32 below) {
  u64 z = run.random += 0x9E3779B97F4A7C15;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
  z = (z ^ z >> 27) * 0x94D049BB133111EB;
  return (u32)((z >> 32) * below >> 32);
}

static _Noreturn void end_launch(void) {
  fiber abandoned;
  fiber_switch(&abandoned, &run.host);
  abort();
}

void fault(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(run.fault, sizeof run.fault, format, arguments);
  va_end(arguments);
  if (gpu.thread) gpu.thread->frame = __builtin_frame_address(0);
  end_launch();
}

/* ---- Waiting ---- */

static u32 lane_bit(const gpu_thread *thread) { return 1U << thread->index % WARP; }

void wait_on(const void *object, const char *waits_for) {
  gpu_thread *thread = gpu.thread;
  thread->waits_on = object;
  thread->waits_for = waits_for;
  thread->frame = __builtin_frame_address(0);
  thread->warp->waiting |= lane_bit(thread);
  fiber_switch(&thread->fiber, &run.scheduler);
  thread->waits_for = NULL;
}

void wake(gpu_block *block, const void *object) {
  for (gpu_warp *warp = block->warps; warp < block->warps + gpu.launch->threads / WARP; warp++) {
    for (u32 rest = warp->waiting; rest; rest &= rest - 1) {
      int lane = __builtin_ctz(rest);
      if (warp->lanes[lane].waits_on != object) continue;
      warp->waiting &= ~(1U << lane);
      warp->ready |= 1U << lane;
    }
  }
}

static void add_delay(delay added) {
  if (run.delay_count == run.delay_capacity) {
    run.delay_capacity = 2 * run.delay_capacity + 64;
    run.delays = needed(realloc(run.delays, run.delay_capacity * sizeof(delay)));
  }
  run.delays[run.delay_count++] = added;
}

void linger(void) {
  add_delay((delay){.thread = gpu.thread});
  fiber_switch(&gpu.thread->fiber, &run.scheduler);
}

void postpone(gpu_transfer transfer) { add_delay((delay){.transfer = transfer}); }

static void end_one_delay(void) {
  delay *slot = &run.delays[draw((u32)run.delay_count)], ended = *slot;
  *slot = run.delays[--run.delay_count];
  if (ended.thread)
    ended.thread->warp->ready |= lane_bit(ended.thread);
  else
    ended.transfer.finish(ended.transfer);
}

/* ---- The lives of threads, blocks and clusters ---- */

static void check_block_at_exit(const gpu_block *block) {
  if (block->loads) fault("the block exits while a copy into its shared memory is in flight");
  if (block->store_count) fault("the block exits while a TMA store still reads its shared memory");
  tensor_check_at_exit(block);
  for (int i = 0; i < gpu.launch->threads / WARP; i++) {
    if (block->warps[i].product_count) fault("warp %d exits without waiting for a wgmma", i);
    if (block->warps[i].products_issued != block->warps[i - i % 4].products_issued)
      fault("the warps of warpgroup %d did not all issue the same wgmmas", i / 4);
  }
}

static void thread_body(void) {
  gpu.launch->kernel->entry->run(gpu.launch->params);
  gpu_thread *thread = gpu.thread;
  gpu_block *block = thread->block;
  if (--block->live == 0) check_block_at_exit(block);
  block->cluster->live--;
  if (thread->cluster_arrived && thread->cluster_phase == block->cluster->phase) block->cluster->arrived--;
  block_barrier_review(block);
  cluster_barrier_review(block->cluster);
  fiber_switch(&thread->fiber, &run.scheduler);
}

/* A block is mostly stacks that are never touched, so blocks are mapped and kept for reuse. */
static gpu_block *take_block(void) {
  gpu_block *block = run.free_blocks;
  if (block) {
    run.free_blocks = block->next_free;
    return block;
  }
  block = mmap(NULL, sizeof *block, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return needed(block == MAP_FAILED ? NULL : block);
}

static void start_warp(gpu_block *block, int index) {
  const kernel_entry *entry = gpu.launch->kernel->entry;
  gpu_warp *warp = &block->warps[index];
  memset(warp, 0, offsetof(gpu_warp, products));
  warp->lanes = &block->threads[(size_t)index * WARP];
  warp->ready = ~0U;
  warp->registers = (int)kiln_min(256, (int64_t)REGISTERS_PER_SM / entry->threads / entry->blocks_per_sm / 8 * 8);
  for (int i = index * WARP; i < (index + 1) * WARP; i++) {
    block->threads[i] = (gpu_thread){.stack = block->stacks[i], .warp = warp, .block = block, .index = i};
    fiber_create(&block->threads[i].fiber, block->stacks[i], STACK_BYTES, thread_body);
  }
  gpu_cluster *cluster = block->cluster;
  u32 priority = draw(cluster->warp_count + 1);
  cluster->by_priority[cluster->warp_count++] = cluster->by_priority[priority];
  cluster->by_priority[priority] = warp;
}

static unsigned cluster_count(void) { return gpu.launch->blocks / gpu.launch->cluster; }

static void start_cluster(void) {
  const kernel_launch *launch = gpu.launch;
  unsigned index = (run.first + run.started++) % cluster_count();
  if (run.backwards) index = cluster_count() - 1 - index;
  gpu_cluster *cluster = needed(calloc(1, sizeof *cluster));
  cluster->live = launch->cluster * launch->threads;
  cluster->late_loads = draw(2), cluster->late_waits = draw(2), cluster->restless = draw(2);
  for (int rank = 0; rank < launch->cluster; rank++) {
    gpu_block *block = cluster->blocks[rank] = take_block();
    memset(block, 0, offsetof(gpu_block, stores));
    memset(block->chunks, 0, kiln_ceil_div(launch->shared_bytes, CHUNK) * sizeof(gpu_chunk));
    memset(block->shared, POISON, launch->shared_bytes);
    block->cluster = cluster;
    block->index = (int)index * launch->cluster + rank;
    block->rank = rank;
    block->live = launch->threads;
    for (int i = 0; i < launch->threads / WARP; i++) start_warp(block, i);
  }
  cluster->next = gpu.resident;
  gpu.resident = cluster;
  run.resident_count++;
}

static void end_cluster(gpu_cluster **link) {
  gpu_cluster *cluster = *link;
  *link = cluster->next;
  for (int rank = 0; rank < gpu.launch->cluster; rank++) {
    free(cluster->blocks[rank]->tensor);
    cluster->blocks[rank]->next_free = run.free_blocks;
    run.free_blocks = cluster->blocks[rank];
  }
  free(cluster);
  run.resident_count--;
}

/* ---- Choosing what runs ---- */

static void run_warp(gpu_warp *warp) {
  while (warp->ready) {
    u32 order = draw(WARP);
    for (u32 i = 0; i < WARP; i++) {
      u32 lane = i ^ order;
      if (!(warp->ready >> lane & 1)) continue;
      warp->ready &= ~(1U << lane);
      gpu.thread = &warp->lanes[lane];
      fiber_switch(&run.scheduler, &gpu.thread->fiber);
    }
  }
  gpu.thread = NULL;
}

static bool run_one_warp(void) {
  for (gpu_cluster **link = &gpu.resident; *link; link = &(*link)->next) {
    gpu_cluster *cluster = *link;
    for (int i = 0; i < cluster->warp_count; i++) {
      gpu_warp *warp = cluster->by_priority[i];
      if (!warp->ready) continue;
      run_warp(warp);
      if (cluster->restless) {
        u32 other = draw(cluster->warp_count);
        cluster->by_priority[i] = cluster->by_priority[other];
        cluster->by_priority[other] = warp;
      }
      if (!cluster->live) end_cluster(link);
      return true;
    }
  }
  return false;
}

static void schedule(void) {
  const kernel_launch *launch = gpu.launch;
  int capacity = pose()->sm_count * launch->kernel->entry->blocks_per_sm / launch->cluster;
  while (gpu.resident || run.started < cluster_count()) {
    if (run_one_warp()) continue;
    if (run.started < cluster_count() && (!gpu.resident || (gpu.polled && run.resident_count < capacity))) {
      start_cluster();
    } else if (run.delay_count) {
      end_one_delay();
    } else {
      run.deadlocked = true;
      fault("deadlock");
    }
  }
  if (launch->starts_early && !gpu.awaited_previous)
    fault("it was launched to start early, but never calls await_previous_kernel()");
  end_launch();
}

static cu_result report_fault(u64 launch_number) {
  char *text = NULL;
  size_t size = 0;
  FILE *out = needed(open_memstream(&text, &size));
  fprintf(out, "kernel %s: %s", gpu.launch->kernel->name, run.fault);
  if (gpu.thread) {
    fprintf(out, "\n  in block %d, thread %d", gpu.thread->block->index, gpu.thread->index);
    report_position(gpu.thread, out);
  }
  if (run.deadlocked) report_waiters(out);
  fprintf(out, "\n  launch %llu of KILN_SIMULATOR_SEED=%u", launch_number, pose()->seed);
  fclose(out);
  cu_result result = refuse(CU_ERROR_LAUNCH_FAILED, "%s", text);
  free(text);
  return result;
}

cu_result machine_run(const kernel_launch *launch) {
  static _Alignas(64) char stack[STACK_BYTES];
  static u64 launches;
  gpu = (gpu_state){.launch = launch};
  run.random = (u64)pose()->seed << 32 ^ ++launches;
  run.started = 0, run.first = draw(cluster_count()), run.backwards = draw(2);
  run.delay_count = 0, run.deadlocked = false, run.fault[0] = 0;
  fiber_create(&run.scheduler, stack, sizeof stack, schedule);
  fiber_switch(&run.host, &run.scheduler);
  cu_result result = run.fault[0] ? report_fault(launches) : 0;
  while (gpu.resident) end_cluster(&gpu.resident);
  gpu = (gpu_state){0};
  return result;
}
