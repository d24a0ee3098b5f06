/* A small pipeline on tensor memory, for a block or a pair, with the fault that values[0] names. One warp loads, one
 * multiplies each stage by its own first rows, and four read the sums. The stages wrap, and the sums are reused. */
#include "ptx/ring.cuh"
#include "ptx/tensor_memory.cuh"
#include "ptx/tma.cuh"

enum { WIDTH = 2 * FAULT_DEPTH, N = 16, COLUMNS = 32, STAGES = 2, STEPS = 3, TILES = 2, LOADER = 4, MULTIPLIER = 5 };

typedef struct {
  u8 stages[STAGES][FAULT_ROWS * WIDTH];
  stage_barriers ring[STAGES], sums;
  u32 tensor_memory;
} shared_state;

DEVICE void load(shared_state *shared, const tensor_map *map, int fault) {
  ring_position at = {0, 0};
  for (int step = 0; step < TILES * STEPS; step++, ring_advance(&at, STAGES)) {
    mbarrier *full = &shared->ring[at.stage].full;
    barrier_wait(&shared->ring[at.stage].empty, at.parity ^ 1);
    if (cluster_rank() == 0) barrier_expect(full, CLUSTER * sizeof shared->stages[0]);
    if (CLUSTER == 1 || fault == OWN_BARRIER_SIGNALLED)
      tma_load_3d(shared->stages[at.stage], map, full, 0, 0, 0);
    else
      tma_pair_load_3d(shared->stages[at.stage], map, full, 0, 0, 0);
  }
  for (int stage = 0; stage < STAGES && fault != RING_NOT_DRAINED; stage++, ring_advance(&at, STAGES))
    barrier_wait(&shared->ring[at.stage].empty, at.parity ^ 1);
}

DEVICE void issue(const u8 *stage, u32 sums, int step, int fault) {
  u64 operand = fault == HOPPER_DESCRIPTOR ? describe_tile(stage, WIDTH, 0)
                                           : describe_operand(stage, fault == WRONG_SWIZZLE ? WIDTH / 2 : WIDTH, 0);
  for (int i = 0; i < 2; i++) {
    u32 product = describe_product(CLUSTER, fault == UNORDERED_SHAPES ? N << i : N, BF16, false, BF16, false);
    tcgen05_multiply(fault == MIXED_GROUPS ? 1 : CLUSTER, fault == WRONG_KIND ? 4 : 2, sums,
                     descriptor_plus(operand, 32 * i), descriptor_plus(operand, 32 * i), product, step + i > 0);
  }
}

DEVICE void multiply(shared_state *shared, u32 sums, int fault) {
  ring_position at = {0, 0};
  bool issuer = warp_elect(), committer = fault == COMMIT_BY_ANOTHER_LANE ? thread_index() % WARP == 7 : issuer;
  for (int tile = 0; tile < TILES; tile++) {
    barrier_wait(&shared->sums.empty, tile % 2 ^ 1);
    for (int step = 0; step < STEPS; step++, ring_advance(&at, STAGES)) {
      if (fault != STAGE_NOT_AWAITED && cluster_rank() == 0) ring_wait(shared->ring, at);
      if (fault != NO_FENCE_BEFORE_PRODUCT) tcgen05_fence_after();
      if (committer && fault == STAGE_RELEASED_EARLY) tcgen05_commit(CLUSTER, &shared->ring[at.stage].empty);
      if (issuer) issue(shared->stages[at.stage], sums, step, fault);
      warp_sync();
      if (committer && fault != STAGE_RELEASED_EARLY) tcgen05_commit(CLUSTER, &shared->ring[at.stage].empty);
    }
    if (committer) tcgen05_commit(CLUSTER, &shared->sums.full);
  }
}

DEVICE void release_sums(shared_state *shared, int fault) {
  if (fault != NO_FENCE_BEFORE) tcgen05_fence_before();
  warp_sync();
  if (thread_index() % WARP == 0) barrier_arrive_at(&shared->sums.empty, 0);
}

DEVICE void read_sums(shared_state *shared, u32 sums, int warp, int fault) {
  for (int tile = 0; tile < TILES; tile++) {
    float own[N / 2];
    barrier_wait(fault == SUMS_NOT_AWAITED ? &shared->ring[0].empty : &shared->sums.full, tile % 2);
    if (fault != NO_FENCE_BEFORE_LOAD) tcgen05_fence_after();
    if (fault == SUMS_RELEASED_EARLY) release_sums(shared, fault);
    tcgen05_load(own, tensor_address(sums, (fault == FOREIGN_LANES ? warp ^ 1 : warp) * WARP, 0));
    if (fault != LOAD_NOT_AWAITED) tcgen05_load_wait();
    own[0] += 1;
    if (fault != SUMS_RELEASED_EARLY) release_sums(shared, fault);
  }
}

KERNEL(tensor_faults, probe_params) {
  shared_state *shared = (shared_state *)shared_memory();
  int warp = thread_index() / WARP, fault = params.values[0];
  if (thread_index() == 0) {
    ring_init(shared->ring, STAGES, 1);
    ring_init(&shared->sums, 1, 4 * CLUSTER);
    barrier_init_fence();
  }
  if (fault != PEER_NOT_STARTED) cluster_sync();
  if (warp == MULTIPLIER && fault != NEVER_ALLOCATED)
    tcgen05_allocate(CLUSTER, &shared->tensor_memory, fault == ODD_ALLOCATION ? 48 : COLUMNS);
  cluster_sync();
  u32 sums = fault == ADDRESS_TAKEN_FOR_ZERO ? 0 : shared->tensor_memory;

  if (warp == LOADER && warp_elect()) load(shared, &params.maps[0], fault);
  if (warp == MULTIPLIER && (cluster_rank() == 0 || fault == SECOND_BLOCK_ISSUES)) multiply(shared, sums, fault);
  if (warp < LOADER) read_sums(shared, sums, warp, fault);

  if (fault == PEER_NOT_AWAITED)
    block_sync();
  else if (fault != FREED_EARLY)
    cluster_sync();
  tcgen05_fence_after();
  if (warp == MULTIPLIER && fault != NEVER_FREED) tcgen05_free(CLUSTER, shared->tensor_memory, COLUMNS);
  if (fault == PEER_NOT_AWAITED) cluster_sync();
}
