/* The part of ptx/tcgen05.cuh that allocates, loads and fences. It follows the PTX ISA, and no GPU has confirmed it. */
#include "machine/tensor_memory.h"
#include "ptx/tcgen05.cuh"

#include <string.h>

enum { LOAD_LANES = 16, LOAD_COLUMNS = 16, LOAD_REGISTERS = LOAD_LANES * LOAD_COLUMNS / WARP };

u64 tensor_clock(void) {
  static u64 now;
  return ++now;
}

static int own_warp(void) { return gpu.thread->index / WARP; }

gpu_tensor_memory *own_tensor_memory(int blocks, const char *what) {
  gpu_tensor_memory *memory = gpu.thread->block->tensor;
  if (!memory || !memory->count) fault("%s in a block with no tensor memory allocated", what);
  if (blocks != memory->blocks)
    fault("%s is for %d blocks, but the allocation was for %d", what, blocks, memory->blocks);
  return memory;
}

gpu_block *group_member(int blocks, int half, const char *what) {
  return blocks == 1 ? gpu.thread->block : cluster_peer(half, what);
}

static void check_allocated(const gpu_block *block, int column, int count, const char *what) {
  const gpu_tensor_memory *memory = block->tensor;
  if (!memory || column < memory->first || column + count > memory->first + memory->count)
    fault("%s reaches columns %d to %d of tensor memory, which block %d has not allocated", what, column,
          column + count - 1, block->index);
}

static void check_fenced_after(u64 time, int column, const char *what) {
  if (gpu.thread->tensor_fence < time)
    fault("%s of tensor memory column %d has no tcgen05_fence_after() since its last use", what, column);
}

void tensor_claim(const gpu_block *block, int column, int count, const char *what) {
  check_allocated(block, column, count, what);
  for (int i = column; i < column + count; i++) {
    const tensor_column *state = &block->tensor->columns[i];
    if (state->loading)
      fault("%s takes tensor memory column %d, which warp %d of block %d is still loading", what, i,
            __builtin_ctz(state->loading), block->index);
    if (state->unfenced)
      fault("%s takes tensor memory column %d, but warp %d of block %d has not called tcgen05_fence_before() since it "
            "loaded from there",
            what, i, __builtin_ctz(state->unfenced), block->index);
    check_fenced_after(state->read, i, what);
  }
}

/* ---- Allocation ---- */

typedef struct {
  int blocks, columns;
  u32 address, *to;
} allocation_request;

static const allocation_request *agreed(void *const *brought) {
  const allocation_request *first = brought[0];
  for (int lane = 1; lane < WARP; lane++) {
    const allocation_request *other = brought[lane];
    if (other->columns != first->columns || other->address != first->address || other->to != first->to)
      fault("the lanes of a warp differ on what tensor memory to allocate or free");
  }
  return first;
}

static gpu_block *pair_peer(void) { return gpu.thread->block->cluster->blocks[gpu.thread->block->rank ^ 1]; }

static bool has_allocated(const gpu_block *block) { return block->tensor; }
static bool has_freed(const gpu_block *block) { return block->tensor && !block->tensor->count; }

/* The first warp of a pair to allocate or free may wait for the second, or may not. */
static void meet_peer(bool (*has_come)(const gpu_block *block)) {
  gpu_block *block = gpu.thread->block, *peer = pair_peer();
  wake(peer, &peer->tensor);
  while (block->cluster->late_waits && !has_come(peer))
    wait_on(&block->tensor, "the other block of the pair to allocate or free its tensor memory");
}

static void check_pair(int columns) {
  if (gpu.launch->cluster != 2) fault("a pair is a cluster of 2, not %d", gpu.launch->cluster);
  if (!gpu.thread->block->cluster->phase)
    fault("a pair allocates tensor memory before a cluster barrier shows that both have started");
  const gpu_tensor_memory *other = pair_peer()->tensor;
  if (other && (other->blocks != 2 || other->warp != own_warp() || MEMORY_COLUMNS - other->first != columns))
    fault("the blocks of a pair differ on the warp that allocates tensor memory, or on how much");
}

/* It gives the last columns, so that a kernel which takes its address for 0 fails. */
static void allocate(void *const *brought) {
  const char *what = "tcgen05_allocate()";
  const allocation_request *asked = agreed(brought);
  gpu_block *block = gpu.thread->block;
  int arch = gpu.launch->kernel->entry->arch, columns = asked->columns;
  if (arch != 100 && arch != 103) fault("tensor memory needs sm_100 or sm_103");
  if (asked->blocks != 1 && asked->blocks != 2) fault("%s is for %d blocks, not 1 or 2", what, asked->blocks);
  if (columns < 32 || columns > MEMORY_COLUMNS || columns & (columns - 1))
    fault("%d columns of tensor memory is not a power of two from 32 to %d", columns, MEMORY_COLUMNS);
  if (block->tensor) fault("a block allocates tensor memory twice");
  if (asked->blocks == 2) check_pair(columns);
  shared_write(block, shared_offset(asked->to, sizeof(u32), sizeof(u32), what), sizeof(u32), what);

  gpu_tensor_memory *memory = block->tensor = needed(calloc(1, sizeof *memory));
  memory->blocks = asked->blocks, memory->warp = own_warp();
  memory->first = MEMORY_COLUMNS - columns, memory->count = columns;
  memset(memory->cells[memory->first], POISON, columns * sizeof memory->cells[0]);
  *asked->to = (u32)memory->first;
  if (asked->blocks == 2) meet_peer(has_allocated);
}

void tcgen05_allocate(int blocks, u32 *address, int columns) {
  warp_meet("the whole warp at tcgen05_allocate()", &(allocation_request){blocks, columns, 0, address}, allocate);
}

static void check_idle(const gpu_block *block, const char *what) {
  const gpu_tensor_memory *memory = block->tensor;
  if (!memory || !memory->count) return;
  tensor_claim(block, memory->first, memory->count, what);
  for (int i = memory->first; i < memory->first + memory->count; i++)
    if (memory->columns[i].writers)
      fault("%s takes tensor memory column %d, which a product is still writing", what, i);
}

static void release(void *const *brought) {
  const char *what = "tcgen05_free()";
  const allocation_request *asked = agreed(brought);
  gpu_tensor_memory *memory = own_tensor_memory(asked->blocks, what);
  if (asked->address != (u32)memory->first || asked->columns != memory->count || own_warp() != memory->warp)
    fault("%s does not match the allocation: %d columns at %d, by warp %d", what, memory->count, memory->first,
          memory->warp);
  check_idle(gpu.thread->block, what);
  if (asked->blocks == 2) check_idle(pair_peer(), what);
  memory->count = 0;
  if (asked->blocks == 2) meet_peer(has_freed);
}

void tcgen05_free(int blocks, u32 address, int columns) {
  warp_meet("the whole warp at tcgen05_free()", &(allocation_request){blocks, columns, address, NULL}, release);
}

void tensor_check_at_exit(const gpu_block *block) {
  if (block->tensor && block->tensor->count) fault("the block exits without freeing its tensor memory");
  if (block->tensor && block->tensor->commits) fault("the block exits while a commit is on its way to a barrier");
}

/* ---- Loads ---- */

typedef struct {
  float *registers;
  u32 address;
} load_request;

/* Shape .16x256b: of every 8 columns, thread t gets two from 2 * (t % 4) on, in lane t / 4 and then in 8 lanes later.
 */
static void load(void *const *brought) {
  const char *what = "tcgen05_load()";
  const load_request *mine = brought[gpu.thread->index % WARP];
  gpu_warp *warp = gpu.thread->warp;
  gpu_tensor_memory *memory = gpu.thread->block->tensor;
  int lane = (int)(mine->address >> 16), column = (int)(mine->address & 0xFFFF), own = own_warp() % 4 * WARP;
  if (lane != own && lane != own + LOAD_LANES)
    fault("warp %d loads tensor memory from lane %d, but its own are the two sixteens from %d", own_warp(), lane, own);
  check_allocated(gpu.thread->block, column, LOAD_COLUMNS, what);
  for (int i = column; i < column + LOAD_COLUMNS; i++) {
    if (memory->columns[i].writers)
      fault("%s of tensor memory column %d, which a product is still writing: wait for its commit first", what, i);
    check_fenced_after(memory->columns[i].written, i, what);
    memory->columns[i].loading |= 1U << own_warp();
  }
  for (int t = 0; t < WARP; t++) {
    const load_request *other = brought[t];
    if (other->address != mine->address) fault("the lanes of a warp give %s different addresses", what);
    for (int i = 0; i < LOAD_REGISTERS; i++)
      other->registers[i] = memory->cells[column + i / 4 * 8 + t % 4 * 2 + i % 2][lane + t / 4 + i / 2 % 2 * 8];
  }
  size_t begin = (uintptr_t)mine->registers - (uintptr_t)gpu.thread->stack;
  if (begin >= STACK_BYTES) fault("the registers of %s are not a local array", what);
  if (warp->held_count == MAX_LOADS) fault("more than %d loads of tensor memory are issued with no wait", MAX_LOADS);
  warp->held[warp->held_count++] = (gpu_registers){begin, begin + LOAD_REGISTERS * sizeof(float), .loading = true};
}

void tcgen05_load(float *sums, u32 address) {
  warp_meet("the whole warp at tcgen05_load()", &(load_request){sums, address}, load);
}

static void finish_loads(void *const *brought) {
  (void)brought;
  gpu_tensor_memory *memory = gpu.thread->block->tensor;
  if (!gpu.thread->warp->held_count) return;
  if (gpu.thread->block->cluster->late_waits) linger();
  gpu.thread->warp->held_count = 0;
  memory->unfenced_lanes[own_warp()] = ~0U;
  for (tensor_column *column = memory->columns; column < memory->columns + MEMORY_COLUMNS; column++) {
    column->unfenced |= column->loading & 1U << own_warp();
    column->loading &= ~(1U << own_warp());
  }
}

void tcgen05_load_wait(void) { warp_meet("the whole warp at tcgen05_load_wait()", NULL, finish_loads); }

/* ---- Fences ---- */

void tcgen05_fence_before(void) {
  gpu_tensor_memory *memory = gpu.thread->block->tensor;
  if (!memory || !memory->unfenced_lanes[own_warp()]) return;
  memory->unfenced_lanes[own_warp()] &= ~(1U << gpu.thread->index % WARP);
  if (memory->unfenced_lanes[own_warp()]) return;
  u64 now = tensor_clock();
  for (tensor_column *column = memory->columns; column < memory->columns + MEMORY_COLUMNS; column++) {
    if (column->unfenced >> own_warp() & 1) column->read = now;
    column->unfenced &= ~(1U << own_warp());
  }
}

void tcgen05_fence_after(void) { gpu.thread->tensor_fence = tensor_clock(); }

/* Not lane 0, which the ISA does not promise. */
bool warp_elect(void) {
  warp_meet("the whole warp at warp_elect()", NULL, NULL);
  return gpu.thread->index % WARP == WARP - 1;
}
