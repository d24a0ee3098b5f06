/* ptx/thread.cuh: indices, barriers among threads, exchanges within a warp, and the pool of registers. */
#include "machine/machine.h"
#include "ptx/cluster.cuh"

int thread_index(void) { return gpu.thread->index; }
int block_index(void) { return gpu.thread->block->index; }
int block_count(void) { return (int)gpu.launch->blocks; }
void *shared_memory(void) { return gpu.thread->block->shared; }

/* As on hardware, the upper bits hold the block's rank. */
u32 shared_address(const void *pointer) {
  return (u32)gpu.thread->block->rank << 24 | (SHARED_BASE + shared_offset(pointer, 0, 1, "address"));
}

void await_previous_kernel(void) { gpu.thread->awaited_previous = gpu.awaited_previous = true; }

/* ---- Warps ---- */

void warp_meet(const char *instruction, void *mine, void (*act)(void *const *brought)) {
  gpu_warp *warp = gpu.thread->warp;
  if (warp->met && warp->meeting != instruction) fault("the warp has diverged: some of it waits for %s", warp->meeting);
  warp->meeting = instruction;
  warp->brought[gpu.thread->index % WARP] = mine;
  if (++warp->met < WARP) {
    wait_on(warp, instruction);
    return;
  }
  if (act) act(warp->brought);
  warp->met = 0;
  warp->ready |= warp->waiting;
  warp->waiting = 0;
}

void warp_sync(void) { warp_meet("the whole warp at warp_sync()", NULL, NULL); }

typedef struct {
  union {
    float real;
    int integer;
  } given, taken;
  int source;
} exchange;

static void exchange_values(void *const *brought) {
  for (int lane = 0; lane < WARP; lane++) {
    exchange *mine = brought[lane];
    mine->taken = ((exchange *)brought[mine->source])->given;
  }
}

float shuffle_xor(float value, int lanes) {
  exchange mine = {.given.real = value, .source = (gpu.thread->index ^ lanes) & (WARP - 1)};
  warp_meet("the whole warp at shuffle_xor()", &mine, exchange_values);
  return mine.taken.real;
}

int shuffle_from(int value, int lane, int lanes) {
  exchange mine = {.given.integer = value, .source = (gpu.thread->index & (WARP - lanes)) | (lane & (lanes - 1))};
  warp_meet("the whole warp at shuffle_from()", &mine, exchange_values);
  return mine.taken.integer;
}

int warp_uniform(int value) {
  exchange mine = {.given.integer = value};
  warp_meet("the whole warp at warp_uniform()", &mine, exchange_values);
  return mine.taken.integer;
}

static void count_votes(void *const *brought) {
  u32 votes = 0;
  for (int lane = 0; lane < WARP; lane++) votes |= *(u32 *)brought[lane] << lane;
  for (int lane = 0; lane < WARP; lane++) *(u32 *)brought[lane] = votes;
}

u32 warp_ballot(bool vote) {
  u32 votes = vote;
  warp_meet("the whole warp at warp_ballot()", &votes, count_votes);
  return votes;
}

/* ---- Blocks. Barrier 0 is block_sync()'s, and does not wait for threads that have exited. ---- */

void block_barrier_review(gpu_block *block) {
  if (!block->live || block->named[0].arrived < block->live) return;
  block->named[0].arrived = 0;
  wake(block, &block->named[0]);
}

void block_sync(void) {
  gpu_block *block = gpu.thread->block;
  if (++block->named[0].arrived < block->live)
    wait_on(&block->named[0], "block_sync()");
  else
    block_barrier_review(block);
}

typedef struct {
  int id, threads;
  bool opened;
} arrival;

/* Hardware counts whole warps. */
static void arrive_as_warp(void *const *brought) {
  gpu_block *block = gpu.thread->block;
  int id = ((arrival *)brought[0])->id, threads = ((arrival *)brought[0])->threads;
  if (id < 1 || id >= NAMED_BARRIERS) fault("named barrier %d is not one of 1 to %d", id, NAMED_BARRIERS - 1);
  if (threads < WARP || threads % WARP) fault("named barrier %d is for %d threads, not whole warps", id, threads);
  if (block->named[id].arrived && block->named[id].expected != threads)
    fault("named barrier %d is used for %d threads and for %d at once", id, block->named[id].expected, threads);
  block->named[id].expected = threads;
  block->named[id].arrived = (block->named[id].arrived + WARP) % threads;
  if (!block->named[id].arrived) wake(block, &block->named[id]);
  for (int lane = 0; lane < WARP; lane++) ((arrival *)brought[lane])->opened = !block->named[id].arrived;
}

void named_arrive(int id, int threads) {
  warp_meet("the whole warp at named_arrive()", &(arrival){id, threads, false}, arrive_as_warp);
}

/* No other warp runs between the meeting and its lanes' waits, so they cannot miss the opening. */
void named_sync(int id, int threads) {
  arrival mine = {id, threads, false};
  warp_meet("the whole warp at named_sync()", &mine, arrive_as_warp);
  if (!mine.opened) wait_on(&gpu.thread->block->named[id], "named_sync()");
}

void cluster_sync(void) {
  cluster_arrive_relaxed();
  cluster_wait();
}

/* ---- Registers. A block's warps share what they were given at its start. ---- */

static void resize_registers(void *const *brought) {
  gpu_block *block = gpu.thread->block;
  gpu_warp *warp = gpu.thread->warp;
  int count = *(int *)brought[0];
  if (count < 24 || count > 256 || count % 8) fault("%d registers is not a multiple of 8 from 24 to 256", count);
  while (block->spare_registers < count - warp->registers)
    wait_on(&block->spare_registers, "registers that no warp releases: the register split is over budget");
  block->spare_registers -= count - warp->registers;
  warp->registers = count;
  wake(block, &block->spare_registers);
}

void registers_release(int count) { warp_meet("the whole warp at registers_release()", &count, resize_registers); }
void registers_claim(int count) { warp_meet("the whole warp at registers_claim()", &count, resize_registers); }
