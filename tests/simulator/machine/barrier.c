/* ptx/barrier.cuh, and the copies that signal barriers. */
#include "machine/machine.h"

enum { INITIALISED = 5, MAX_COUNT = (1 << 20) - 1 };

/* It lives in the barrier's own eight bytes, so a kernel that overwrites them destroys it. */
typedef struct {
  u64 mark : 3, parity : 1, arrivals : 20, pending : 20;
  i64 bytes : 20;
} barrier_state;

STATIC_ASSERT(sizeof(barrier_state) == sizeof(mbarrier), "the state must fit in the barrier");

/* The barrier in `block` that is where `barrier` is in the running block. */
static barrier_state *state_in(gpu_block *block, const mbarrier *barrier) {
  int offset = shared_offset(barrier, sizeof *barrier, sizeof *barrier, "barrier");
  barrier_state *state = (barrier_state *)(block->shared + offset);
  if (state->mark != INITIALISED)
    fault("the barrier at shared offset %d of block %d is not initialised", offset, block->index);
  return state;
}

static void end_phase_if_complete(gpu_block *block, barrier_state *state) {
  if (state->pending || state->bytes) return;
  state->parity ^= 1;
  state->pending = state->arrivals;
  wake(block, state);
}

static void count_arrival(gpu_block *block, barrier_state *state, int bytes) {
  if (!state->pending) fault("a barrier gets more than its %d arrivals in one phase", (int)state->arrivals);
  if (bytes < 0 || bytes > MAX_SHARED_BYTES) fault("a barrier cannot expect %d bytes", bytes);
  state->bytes += bytes;
  state->pending--;
  end_phase_if_complete(block, state);
}

static void arrive(gpu_block *block, const mbarrier *barrier, int bytes) {
  count_arrival(block, state_in(block, barrier), bytes);
}

mbarrier *barrier_in(gpu_block *block, const mbarrier *barrier) { return (mbarrier *)state_in(block, barrier); }
void barrier_signal(gpu_block *block, mbarrier *barrier) { count_arrival(block, (barrier_state *)barrier, 0); }

void barrier_init(mbarrier *barrier, int arrivals) {
  if (arrivals < 1 || arrivals > MAX_COUNT) fault("a barrier cannot count %d arrivals", arrivals);
  shared_offset(barrier, sizeof *barrier, sizeof *barrier, "barrier");
  *(barrier_state *)barrier = (barrier_state){.mark = INITIALISED, .arrivals = arrivals, .pending = arrivals};
}

void barrier_init_fence(void) {}

void barrier_wait(mbarrier *barrier, u32 parity) {
  if (parity > 1) fault("a barrier's parity is 0 or 1, not %u", parity);
  while (state_in(gpu.thread->block, barrier)->parity == parity) wait_on(barrier, "the barrier");
}

void barrier_arrive(mbarrier *barrier) { arrive(gpu.thread->block, barrier, 0); }
void barrier_arrive_at(mbarrier *barrier, int rank) { arrive(cluster_peer(rank, "an arrival"), barrier, 0); }
void barrier_expect(mbarrier *barrier, int bytes) { arrive(gpu.thread->block, barrier, bytes); }

void barrier_describe(const mbarrier *barrier, FILE *out) {
  const barrier_state *state = (const barrier_state *)barrier;
  fprintf(out, "whose phase of parity %d lacks %d of %d arrivals and %d bytes", (int)state->parity, (int)state->pending,
          (int)state->arrivals, (int)state->bytes);
}

static void finish_write(gpu_transfer copy) {
  for (int i = copy.offset / CHUNK; i < (copy.offset + copy.bytes) / CHUNK; i++) copy.block->chunks[i].loading = false;
  copy.block->loads--, copy.signalled->loads--;
  barrier_state *state = (barrier_state *)copy.barrier;
  state->bytes -= copy.bytes;
  end_phase_if_complete(copy.signalled, state);
}

char *async_write_begin(gpu_block *block, int offset, int bytes, mbarrier *barrier, const char *what) {
  return async_write_signalling(block, offset, bytes, block, barrier, what);
}

char *async_write_signalling(gpu_block *block, int offset, int bytes, gpu_block *signalled, mbarrier *barrier,
                             const char *what) {
  gpu_transfer copy = {finish_write, block, offset, bytes, barrier_in(signalled, barrier), signalled};
  shared_write(block, offset, bytes, what);
  for (int i = offset / CHUNK; i < (offset + bytes) / CHUNK; i++) block->chunks[i] = (gpu_chunk){.loading = true};
  block->loads++, signalled->loads++;
  if (block->cluster->late_loads)
    postpone(copy);
  else
    finish_write(copy);
  return block->shared + offset;
}
