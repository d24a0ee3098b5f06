/* Each block of a cluster sends words to the next one's shared memory. A thread's word is 100 * block + lane, and it
 * writes out 5 words: its rank, and what it was sent. */
#include "ptx/cluster.cuh"

typedef struct {
  ALIGNAS(16) u32 sent[THREADS][4];
  mbarrier received, greeted;
} shared_state;

KERNEL(peers, probe_params) {
  shared_state *shared = (shared_state *)shared_memory();
  int lane = thread_index(), next = (cluster_rank() + 1) % CLUSTER;
  u32 word = 100 * block_index() + lane, words[4] = {word, word + 1000, word + 2000, word + 3000};
  u32 *out = (u32 *)params.out + 5 * (block_index() * THREADS + lane);
  if (lane == 0) {
    barrier_init(&shared->received, 1);
    barrier_init(&shared->greeted, THREADS);
    barrier_init_fence();
    barrier_expect(&shared->received, sizeof shared->sent);
  }
  warp_sync();
  cluster_arrive_relaxed();
  out[0] = cluster_rank();
  cluster_wait();

  cluster_send(shared->sent[lane], next, words, &shared->received);
  barrier_arrive_at(&shared->greeted, next);
  barrier_wait(&shared->greeted, 0);
  barrier_wait(&shared->received, 0);
  UNROLL for (int i = 0; i < 4; i++) out[1 + i] = shared->sent[lane][i];
  cluster_sync();
}
