/* A ring of stages in shared memory, which a producer fills and consumers drain. Plain C. */
#ifndef KILN_PTX_RING_CUH
#define KILN_PTX_RING_CUH

#include "ptx/barrier.cuh"

typedef struct {
  mbarrier full;  /* the producer's arrival, and the stage's bytes */
  mbarrier empty; /* one arrival from each reader */
} stage_barriers;

/* Where one party is in the ring. Everyone starts at zero. */
typedef struct {
  u32 stage, parity;
} ring_position;

DEVICE void ring_init_for(stage_barriers *ring, int stages, int writers, int readers) {
  for (int stage = 0; stage < stages; stage++) {
    barrier_init(&ring[stage].full, writers);
    barrier_init(&ring[stage].empty, readers);
  }
}

DEVICE void ring_init(stage_barriers *ring, int stages, int readers) { ring_init_for(ring, stages, 1, readers); }

DEVICE void ring_advance(ring_position *at, u32 stages) {
  if (++at->stage == stages) at->stage = 0, at->parity ^= 1;
}

DEVICE void ring_skip(ring_position *at, u32 stages, u32 steps) {
  at->parity ^= (at->stage + steps) / stages & 1;
  at->stage = (at->stage + steps) % stages;
}

/* The first half of ring_acquire(), for a producer that writes to the stage itself. */
DEVICE void ring_wait_free(stage_barriers *ring, ring_position at) {
  barrier_wait(&ring[at.stage].empty, at.parity ^ 1);
}

/* The producer waits for a stage to be free, and gets the barrier that its `bytes` of loads must signal. */
DEVICE mbarrier *ring_acquire(stage_barriers *ring, ring_position at, int bytes) {
  ring_wait_free(ring, at);
  barrier_expect(&ring[at.stage].full, bytes);
  return &ring[at.stage].full;
}

/* A consumer waits for a stage to be loaded. */
DEVICE void ring_wait(stage_barriers *ring, ring_position at) { barrier_wait(&ring[at.stage].full, at.parity); }

/* A consumer warp, as one reader, hands a stage back to the producers of all `blocks` in its cluster. */
DEVICE void ring_release(stage_barriers *ring, u32 stage, int blocks) {
  int lane = thread_index() % WARP;
  if (blocks == 1 && lane == 0) barrier_arrive(&ring[stage].empty);
  if (blocks > 1 && lane < blocks) barrier_arrive_at(&ring[stage].empty, lane);
}

#endif
