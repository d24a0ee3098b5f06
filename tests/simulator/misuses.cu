/* Each kernel breaks one rule. `out` has 256 words, and so has shared memory. */
#include "ptx/atomic.cuh"
#include "ptx/cluster.cuh"
#include "ptx/element.cuh"
#include "ptx/tma.cuh"

enum { WORDS = 256 };

KERNEL(store_past_the_end, probe_params) {
  for (int i = thread_index(); i <= WORDS; i += THREADS) ((u32 *)params.out)[i] = 0;
}

KERNEL(load_before_the_start, probe_params) { *(u32 *)params.out = ((const u32 *)params.out)[thread_index() % 2 - 1]; }

KERNEL(load_from_the_host, probe_params) { *(u32 *)params.out = *(const u32 *)params.in; }

KERNEL(store_past_shared_memory, probe_params) { ((u32 *)shared_memory())[WORDS + params.values[0]] = 0; }

KERNEL(index_past_an_array, probe_params) {
  u32 words[4] = {0};
  *(u32 *)params.out = words[thread_index() % 5];
}

KERNEL(misalign_a_vector, probe_params) {
  u32 words[4] = {0};
  store_words((u32 *)params.out + 2, words, 4);
}

KERNEL(use_a_blank_map, probe_params) { tma_prefetch_map(&params.maps[0]); }

KERNEL(use_a_blank_barrier, probe_params) { barrier_wait((mbarrier *)shared_memory() + params.values[0], 0); }

KERNEL(expect_too_many_bytes, probe_params) {
  mbarrier *barrier = (mbarrier *)shared_memory() + params.values[0];
  if (thread_index() == 0) barrier_init(barrier, 1), barrier_expect(barrier, 48);
  block_sync();
  if (thread_index() >= 64) barrier_wait(barrier, 0);
}

KERNEL(poll_for_ever, probe_params) {
  if (thread_index() == 0)
    while (load_acquire((const u32 *)params.out) != 7) continue;
}

KERNEL(diverge, probe_params) {
  if (thread_index() % 2)
    *(u32 *)params.out = warp_ballot(true);
  else
    warp_sync();
}

/* Three warpgroups start with 168 registers each. */
KERNEL(claim_too_many_registers, probe_params) {
  if (thread_index() < WARPGROUP)
    registers_release(40);
  else
    registers_claim(240);
  block_sync();
  *(u32 *)params.out = 0;
}

KERNEL(outlive_a_peer, probe_params) {
  if (cluster_rank() == 0) return;
  cluster_sync();
  barrier_arrive_at((mbarrier *)shared_memory() + params.values[0], 0);
}

KERNEL(never_await, probe_params) { (void)params; }

KERNEL(await_too_late, probe_params) {
  *(u32 *)params.out = 0;
  await_previous_kernel();
}

/* These two fault on no rule, but must not give what their author hoped for. */
KERNEL(read_fresh_shared_memory, probe_params) { *(u32 *)params.out = *(const u32 *)shared_memory(); }

KERNEL(skip_a_block_sync, probe_params) {
  u32 *word = (u32 *)shared_memory();
  if (thread_index() == 0) *word = 1;
  if (thread_index() == THREADS - 1) *(u32 *)params.out = *word;
}
