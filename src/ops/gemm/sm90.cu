/* A GEMM and its epilogue on Hopper's tensor cores.
 *
 * Blocks are persistent, and take TILE_M x TILE_N tiles in an order that keeps their operands in L2. One producer
 * thread fills a ring of stages by TMA, 128 bytes of K at a time, and CONSUMERS warpgroups multiply them. These either
 * split each tile's rows, or take whole tiles in turn, so that one's epilogue hides behind the other's products.
 * The blocks of a cluster lie along M or N, and multicast the operand that they share; or along K, and add up their
 * sums through each other's shared memory.
 *
 * A transposed operand is dense along M or N, not K. TMA clips every edge, so any size works.
 * In a ragged call the tiles come from a list, and the producer's warpgroup may gather one operand by index.
 * The order of each sum depends only on K and SPLIT_K, so results repeat exactly. */
#include "ops/gemm/sm90_loads.cuh"

#include "ops/gemm/block_scales.cuh"
#include "ops/gemm/finish.cuh"
#include "ptx/bulk.cuh"
#include "ptx/wgmma.cuh"

/* Such a producer has more to keep track of, and takes registers from the consumers. */
#define BUSY_PRODUCER (RAGGED || (PRODUCTS > 1 && (TILE_N <= 64 || CLUSTER_N > 1)))

/* The other threads of the producer's warps gather, or only keep the appointments of a split tile; see
 * gather_partials(). */
DEVICE void produce(const gemm_params *p, storage *shared, bool producer) {
  ring_position next = {0, 0};
  if (!producer && !GATHER && SPLIT_K == 1) return;
  for (tile_walk walk = start_walk(&p->order, first_tile()); walk.tile < walk.count; walk.tile += tile_stride()) {
    if (producer || GATHER) load_tile(p, shared, &next, take_tile(&p->order, &walk, tile_stride()));
    if (SPLIT_K > 1) {
      if (producer) barrier_expect(&shared->partials_arrived, sizeof shared->partials[0] / SPLIT_K * (SPLIT_K - 1));
      warp_sync();
      cluster_meet();
      cluster_meet();
    }
  }
}

/* ---- Products ---- */

/* Starts sums = a @ b' + (keep ? sums : 0) for one slab of a stage. */
DEVICE void start_slab(storage *shared, u32 stage, int slab, float *sums, bool keep) {
  u64 a_start = describe_tile(shared->stages.a[stage] + slab * SLAB_BYTES, WIDTH, SLAB_BYTES);
  u64 b_start = describe_tile(shared->stages.b[stage], WIDTH, SLAB_BYTES);
  UNROLL for (int byte = 0; byte < WIDTH; byte += 32) {
    u64 a = descriptor_plus(a_start, A_TRANSPOSED ? byte / 2 * WIDTH : byte);
    u64 b = descriptor_plus(b_start, B_TRANSPOSED ? byte / 2 * WIDTH : byte);
#if OPERAND_BYTES == 1
    wgmma_fp8(TILE_N, A_DTYPE, B_DTYPE, sums, a, b, keep || byte > 0);
#elif OPERAND_BYTES == 2
    wgmma_shared(TILE_N, A_DTYPE, sums, a, A_TRANSPOSED, b, B_TRANSPOSED, keep || byte > 0);
#else
    wgmma_tf32(TILE_N, sums, a, b, keep || byte > 0);
#endif
  }
}

/* The first product overwrites the sums, but ptxas cannot tell. Unless they are cleared, it keeps the last tile's alive
 * through their epilogue, which then spills if the call is ragged or it has columns to fetch. */
DEVICE void clear_sums(float sums[SLABS][SUMS], int slabs) {
  UNROLL for (int i = 0; i < slabs * SUMS; i++) sums[i / SUMS][i % SUMS] = 0;
  UNROLL for (int slab = 0; slab < slabs; slab++) wgmma_pin(sums[slab], SUMS);
}

/* Sums some steps of the first `slabs` in the tensor cores, with one always in flight. Once all are issued, it may pass
 * the turn on. */
DEVICE void multiply(storage *shared, ring_position *next, int steps, int first_slab, int slabs, int next_consumer,
                     float sums[SLABS][SUMS]) {
  int step = 0;
  u32 in_flight = 0;
  if (WGMMA_NEEDS_SUMS_SET || RAGGED || (OPERAND_BYTES > 1 && fetches_columns())) clear_sums(sums, slabs);
  ROLLED do { /* a loop that might not run would make the compiler copy the sums, and so wait for them */
    ring_wait(shared->ring, *next);
    wgmma_fence();
    UNROLL for (int slab = 0; slab < slabs; slab++)
        start_slab(shared, next->stage, first_slab + slab, sums[slab], step > 0);
    wgmma_commit();
    wgmma_wait(1);
    if (step > 0) ring_release(shared->ring, in_flight, SHARERS);
    in_flight = next->stage;
    ring_advance(next, STAGES);
  }
  while (++step < steps)
    ;

  if (next_consumer >= 0) named_arrive(TURN_BARRIER + next_consumer, 2 * WARPGROUP);
  wgmma_wait(0);
  UNROLL for (int slab = 0; slab < slabs; slab++) wgmma_pin(sums[slab], SUMS);
  UNROLL for (int i = slabs * SUMS; i < SLABS * SUMS; i++) sums[i / SUMS][i % SUMS] = 0;
  ring_release(shared->ring, in_flight, SHARERS);
}

/* The tensor cores keep only about 14 bits of an fp8 sum, so it is added to the total by ordinary arithmetic, after
 * every FP8_STEPS steps. */
DEVICE void multiply_fp8_in_runs(const gemm_params *p, storage *shared, ring_position *next, int first_slab, place at,
                                 float sums[SLABS][SUMS]) {
  float part[SLABS][SUMS];
  if (fetches_columns()) clear_sums(part, SLABS);
  ROLLED for (int left = own_steps(&p->order, at); left > 0; left -= FP8_STEPS) {
    multiply(shared, next, min_int(left, FP8_STEPS), first_slab, SLABS, -1, part);
    UNROLL for (int i = 0; i < SLABS * SUMS; i++) sums[i / SUMS][i % SUMS] += part[i / SUMS][i % SUMS];
  }
}

/* The same after every step and slab, which takes fewer registers and allows block scales. */
DEVICE void multiply_fp8(const gemm_params *p, storage *shared, ring_position *next, int first_slab, place at,
                         float sums[SLABS][SUMS]) {
  int first = step_boundary(&p->order, at, 0), end = step_boundary(&p->order, at, 1);
  block_scales coming = load_block_scales(p, at, first);
  ROLLED for (int step = first; step < end; step++, ring_advance(next, STAGES)) {
    float scales[SLABS][2];
    UNROLL for (int i = 0; i < 2 * SLABS; i++) scales[i / 2][i % 2] = coming.rows[i / 2][i % 2] * coming.columns;
    coming = load_block_scales(p, at, min_int(step + 1, p->order.steps - 1));
    ring_wait(shared->ring, *next);
    UNROLL for (int slab = 0; slab < SLABS; slab++) {
      float part[SUMS];
      wgmma_fence();
      start_slab(shared, next->stage, first_slab + slab, part, false);
      wgmma_commit();
      wgmma_wait(0);
      wgmma_pin(part, SUMS);
      if (slab == SLABS - 1) ring_release(shared->ring, next->stage, SHARERS);
      UNROLL for (int i = 0; i < SUMS; i++) sums[slab][i] += scales[slab][sum_half(i)] * part[i];
      wgmma_pin(sums[slab], SUMS);
    }
  }
}

/* Under SPLIT_K, block w % SPLIT_K finishes the rows of warp w. Once every block is done with its stages, the others
 * send their sums there, and it adds them in the order of their ranks. This says whether the warp has rows to finish.
 */
DEVICE bool gather_partials(storage *shared, int warp, u32 *parity, float sums[SLABS][SUMS]) {
  int lane = thread_index() % WARP, rank = rank_among(SPLIT_K), owner = warp % SPLIT_K;
  cluster_meet();
  UNROLL for (int i = 0; i < SLABS * SUMS; i += 4) {
    store_floats(&shared->partials[rank][warp][i / 4][lane], F32, 0, &sums[i / SUMS][i % SUMS], 4);
  }
  async_proxy_fence();
  warp_sync();
  if (owner != rank && lane == 0)
    bulk_send(shared->partials[rank][warp], owner, sizeof shared->partials[0][0], &shared->partials_arrived);
  if (owner == rank) {
    barrier_wait(&shared->partials_arrived, *parity);
    UNROLL for (int i = 0; i < SLABS * SUMS; i += 4) {
      float *total = &sums[i / SUMS][i % SUMS], part[4];
      UNROLL for (int from = 0; from < SPLIT_K; from++) {
        load_floats(part, &shared->partials[from][warp][i / 4][lane], F32, 0, 4);
        UNROLL for (int j = 0; j < 4; j++) total[j] = from ? total[j] + part[j] : part[j];
      }
    }
    async_proxy_fence();
  }
  *parity ^= 1;
  cluster_meet(); /* all has arrived and been read, so the producers may fill the stages again */
  return owner == rank;
}

/* ---- The consumers ---- */

DEVICE void consume(const gemm_params *p, storage *shared, int warp) {
  bool in_turns = TEAM < CONSUMERS;
  int consumer = warp / 4, first_slab = in_turns ? 0 : consumer * SLABS;
  ring_position next = {0, 0};
  outlet way = {shared->out[warp], 0};
  u32 split_parity = 0;
  int stride = CONSUMERS / TEAM * tile_stride();
  tile_walk walk = start_walk(&p->order, first_tile() + (in_turns ? consumer * tile_stride() : 0));
  tile_walk others = start_walk(&p->order, first_tile() + (1 - consumer) * tile_stride());
  for (; walk.tile < walk.count; walk.tile += stride) {
    place at = take_tile(&p->order, &walk, stride);
    /* The last tile of a group is seldom full. */
    bool last_slab_idle = RAGGED == GEMM_RAGGED_M && at.row + (first_slab + SLABS - 1) * SLAB >= at.end;
    at.row += first_slab * SLAB + warp % 4 * WARP_ROWS;
    batch_inputs inputs;
    if (OPERAND_BYTES > 1) fetch_batch(p, at, 0, &inputs); /* fp8 needs those registers until its products are done */
    UNROLL for (int slab = 0; slab < SLABS && BATCH < PIECES; slab++) prefetch_rows(p, at, slab * SLAB);
    if (in_turns && walk.tile != first_tile()) {
      ring_skip(&next, STAGES, (u32)tile_steps(&p->order, take_tile(&p->order, &others, stride)));
      others.tile += stride;
      named_sync(TURN_BARRIER + consumer, 2 * WARPGROUP);
    }

    float sums[SLABS][SUMS];
    UNROLL for (int i = 0; i < SLABS * SUMS && OPERAND_BYTES == 1; i++) sums[i / SUMS][i % SUMS] = 0;
    int next_consumer = in_turns && walk.tile + tile_stride() < walk.count ? 1 - consumer : -1;
    if (FP8_STEPS > 1)
      multiply_fp8_in_runs(p, shared, &next, first_slab, at, sums);
    else if (FP8_STEPS == 1)
      multiply_fp8(p, shared, &next, first_slab, at, sums);
    else if (last_slab_idle)
      multiply(shared, &next, own_steps(&p->order, at), first_slab, SLABS - 1, next_consumer, sums);
    else
      multiply(shared, &next, own_steps(&p->order, at), first_slab, SLABS, next_consumer, sums);
    if (SPLIT_K > 1 && !gather_partials(shared, warp, &split_parity, sums)) continue;
    if (OPERAND_BYTES == 1) fetch_batch(p, at, 0, &inputs);
    finish_rows(p, &way, at, &inputs, sums);
  }
  if (thread_index() % WARP == 0) tma_store_wait(0);
}

KERNEL(gemm_sm90, gemm_params) {
  storage *shared = (storage *)shared_memory();
  int warp = warp_uniform(thread_index() / WARP);
  bool producer = thread_index() == WARPS * WARP;
  if (producer) {
    prefetch_operand_maps(&params);
    prefetch_store_maps(&params);
    ring_init_for(shared->ring, STAGES, GATHER ? 1 + THREADS_GATHERING : 1, TEAM * 4 * SHARERS);
    if (SPLIT_K > 1) barrier_init(&shared->partials_arrived, 1);
    barrier_init_fence();
  }
  if (SHARERS > 1)
    cluster_meet();
  else
    block_sync();
  await_previous_kernel();

  if (warp >= WARPS) {
    if (CONSUMERS > 1) registers_release(CONSUMERS == 3 ? 32 : BUSY_PRODUCER ? 40 : 24);
    produce(&params, shared, producer);
  } else {
    if (CONSUMERS > 1) registers_claim(CONSUMERS == 3 ? 160 : BUSY_PRODUCER ? 232 : 240);
    consume(&params, shared, warp);
  }
  if (SHARERS > 1) cluster_meet(); /* the other blocks may still arrive at this one's barriers */
}
