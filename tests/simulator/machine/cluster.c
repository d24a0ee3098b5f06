/* ptx/cluster.cuh. */
#include "ptx/cluster.cuh"
#include "machine/machine.h"

#include <string.h>

int cluster_rank(void) { return gpu.thread->block->rank; }

gpu_block *cluster_peer(int rank, const char *what) {
  if (rank < 0 || rank >= gpu.launch->cluster)
    fault("%s goes to rank %d of a cluster of %d", what, rank, gpu.launch->cluster);
  gpu_block *peer = gpu.thread->block->cluster->blocks[rank];
  if (!peer->live) fault("%s goes to block %d, which has exited", what, peer->index);
  return peer;
}

void cluster_barrier_review(gpu_cluster *cluster) {
  if (!cluster->live || cluster->arrived < cluster->live) return;
  cluster->arrived = 0;
  cluster->phase++;
  for (int rank = 0; rank < gpu.launch->cluster; rank++) wake(cluster->blocks[rank], cluster);
}

/* Every write is seen at once here, so this is also the arrival of cluster_sync(). */
void cluster_arrive_relaxed(void) {
  gpu_thread *thread = gpu.thread;
  gpu_cluster *cluster = thread->block->cluster;
  if (thread->cluster_arrived) fault("two arrivals at the cluster's barrier with no cluster_wait() between");
  thread->cluster_arrived = true;
  thread->cluster_phase = cluster->phase;
  cluster->arrived++;
  cluster_barrier_review(cluster);
}

void cluster_wait(void) {
  gpu_thread *thread = gpu.thread;
  gpu_cluster *cluster = thread->block->cluster;
  if (!thread->cluster_arrived) fault("cluster_wait() with no arrival before it");
  if (cluster->phase == thread->cluster_phase) wait_on(cluster, "the cluster's barrier");
  thread->cluster_arrived = false;
}

void cluster_send(u32 *to, int rank, const u32 *words, mbarrier *barrier) {
  const char *what = "cluster_send()";
  int offset = shared_offset(to, CHUNK, CHUNK, what);
  memcpy(async_write_begin(cluster_peer(rank, what), offset, CHUNK, barrier, what), words, CHUNK);
}
