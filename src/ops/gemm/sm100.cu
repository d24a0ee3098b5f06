/* A GEMM and its epilogue on the tensor cores of sm_100 and sm_103. It has run only on the simulator.
 *
 * Blocks are persistent, and take tiles of 128 x TILE_N. One thread fills a ring of stages by TMA, 128 bytes of K at a
 * time. Another has the tensor cores multiply them into a ring of buffers in tensor memory. Eight warps run the
 * epilogue on a full buffer, 16 rows each, while the next tile is summed in another. A pair of blocks takes 256 rows.
 * Each then loads only half of b, and the first multiplies for both.
 *
 * Under block scales a buffer holds one step, which those warps scale and add up. The order of each sum depends only
 * on K, so results repeat exactly. */
#include "ops/gemm/sm100_loads.cuh"

#include "ops/gemm/block_scales.cuh"
#include "ops/gemm/finish.cuh"

DEVICE u32 buffer_address(u32 tensor_memory, ring_position buffer) {
  return tensor_address(tensor_memory, 0, (int)buffer.stage * TILE_N);
}

/* ---- The multiplier ---- */

DEVICE u64 describe_slice(const u8 *tile, bool transposed, int byte) {
  return descriptor_plus(describe_operand(tile, WIDTH, transposed ? SLAB_BYTES : 16),
                         transposed ? byte / OPERAND_BYTES * WIDTH : byte);
}

/* Starts sums = a @ b' + (keep ? sums : 0) for a stage, which is free again once that has finished. */
DEVICE void multiply_stage(storage *shared, ring_position at, u32 sums, bool keep) {
  u32 product = describe_product(CLUSTER, TILE_N, A_DTYPE, A_TRANSPOSED, B_DTYPE, B_TRANSPOSED);
  ring_wait(shared->ring, at);
  tcgen05_fence_after();
  UNROLL for (int byte = 0; byte < WIDTH; byte += 32) {
    tcgen05_multiply(CLUSTER, OPERAND_BYTES, sums, describe_slice(shared->a[at.stage], A_TRANSPOSED, byte),
                     describe_slice(shared->b[at.stage], B_TRANSPOSED, byte), product, keep || byte > 0);
  }
  tcgen05_commit(CLUSTER, &shared->ring[at.stage].empty);
}

DEVICE void multiply_tiles(const gemm_params *p, storage *shared, u32 tensor_memory) {
  ring_position next = {0, 0}, buffer = {0, 0};
  for (tile_walk walk = start_walk(&p->order, first_tile()); walk.tile < walk.count; walk.tile += tile_stride()) {
    int steps = tile_steps(&p->order, take_tile(&p->order, &walk, tile_stride())), run = SCALED ? 1 : steps;
    ROLLED for (int first = 0; first < steps; first += run, ring_advance(&buffer, BUFFERS)) {
      ring_wait_free(shared->buffers, buffer);
      ROLLED for (int step = 0; step < run; step++, ring_advance(&next, STAGES))
          multiply_stage(shared, next, buffer_address(tensor_memory, buffer), step > 0);
      tcgen05_commit(CLUSTER, &shared->buffers[buffer.stage].full);
    }
  }
}

/* ---- The finishers ---- */

typedef struct {
  u32 lanes; /* the address of the warp's 16 */
  ring_position buffer;
  outlet way;
} finisher;

/* Waits for the next buffer, and gives the address of the warp's rows in it. */
DEVICE u32 await_buffer(storage *shared, const finisher *own) {
  ring_wait(shared->buffers, own->buffer);
  tcgen05_fence_after();
  return buffer_address(own->lanes, own->buffer);
}

DEVICE void release_buffer(storage *shared, finisher *own) {
  tcgen05_fence_before();
  warp_sync();
  if (thread_index() % WARP == 0) arrive_at_leader(&shared->buffers[own->buffer.stage].empty);
  ring_advance(&own->buffer, BUFFERS);
}

/* Takes each piece from tensor memory only when its turn comes, which leaves more registers to the epilogue. */
DEVICE void finish_tile(const gemm_params *p, storage *shared, finisher *own, place at) {
  batch_inputs inputs;
  fetch_batch(p, at, 0, &inputs);
  u32 address = await_buffer(shared, own);
  if (at.row >= row_end(&p->order, at)) {
    release_buffer(shared, own);
    return;
  }
  UNROLL for (int piece = 0; piece < PIECES; piece++) {
    float sums[SUMS];
    if (piece > 0 && piece % BATCH == 0) fetch_batch(p, at, piece, &inputs);
    UNROLL for (int first = 0; first < TILE_N; first += COLUMNS)
        read_tensor_sums(sums + first / 2, tensor_address(address, 0, first + piece_column(piece)), PIECE);
    if (piece == PIECES - 1) release_buffer(shared, own);
    finish_piece(p, &own->way, piece_place(at, piece), inputs.pairs[piece % BATCH], sums);
  }
}

DEVICE void add_scaled_step(storage *shared, finisher *own, block_scales scales, float *sums) {
  enum { AT_ONCE = TILE_N % 64 ? 16 : 64 }; /* columns */
  u32 address = await_buffer(shared, own);
  UNROLL for (int column = 0; column < TILE_N; column += AT_ONCE) {
    float part[AT_ONCE / 2];
    read_tensor_sums(part, tensor_address(address, 0, column), AT_ONCE);
    if (column + AT_ONCE == TILE_N) release_buffer(shared, own);
    UNROLL for (int i = 0; i < AT_ONCE / 2; i++) {
      sums[column / 2 + i] += scales.rows[0][sum_half(i)] * scales.columns * part[i];
    }
  }
}

DEVICE void finish_scaled_tile(const gemm_params *p, storage *shared, finisher *own, place at) {
  float sums[SLABS][SUMS] = {{0}};
  block_scales coming = load_block_scales(p, at, 0);
  ROLLED for (int step = 0; step < p->order.steps; step++) {
    block_scales scales = coming;
    coming = load_block_scales(p, at, min_int(step + 1, p->order.steps - 1));
    add_scaled_step(shared, own, scales, sums[0]);
  }
  batch_inputs inputs;
  fetch_batch(p, at, 0, &inputs);
  finish_rows(p, &own->way, at, &inputs, sums);
}

/* A warp reaches only 32 lanes of tensor memory, which it shares with the one that is four warps away. */
DEVICE void finish_tiles(const gemm_params *p, storage *shared, u32 tensor_memory, int warp) {
  int row = warp % 4 * WARP + warp / 4 * WARP_ROWS;
  finisher own = {tensor_address(tensor_memory, row, 0), {0, 0}, {shared->out[warp], 0}};
  for (tile_walk walk = start_walk(&p->order, first_tile()); walk.tile < walk.count; walk.tile += tile_stride()) {
    place at = take_tile(&p->order, &walk, tile_stride());
    at.row += row;
    if (SCALED || BATCH < PIECES) prefetch_rows(p, at, 0);
    if (SCALED)
      finish_scaled_tile(p, shared, &own, at);
    else
      finish_tile(p, shared, &own, at);
  }
  if (thread_index() % WARP == 0) tma_store_wait(0);
}

/* ---- The block ---- */

/* All of the block or pair meets, and hands over what it did to tensor memory. */
DEVICE void meet(void) {
  warp_sync();
  tcgen05_fence_before();
  if (CLUSTER == 1)
    block_sync();
  else
    cluster_sync();
  tcgen05_fence_after();
}

/* Gives the address of the tensor memory. */
DEVICE u32 set_up(const gemm_params *p, storage *shared, int warp) {
  if (thread_index() == LOADER * WARP) {
    if (CLUSTER == 1)
      prefetch_operand_maps(p);
    else
      prefetch_pair_maps(p);
    prefetch_store_maps(p);
    ring_init_for(shared->ring, STAGES, stage_writers(), 1);
    ring_init(shared->buffers, BUFFERS, CLUSTER * FINISHERS);
    barrier_init_fence();
  }
  if (CLUSTER > 1) cluster_meet();
  if (warp == MULTIPLIER) tcgen05_allocate(CLUSTER, &shared->tensor_memory, TENSOR_COLUMNS);
  meet();
  return shared->tensor_memory;
}

KERNEL(gemm_sm100, gemm_params) {
  storage *shared = (storage *)shared_memory();
  int warp = warp_uniform(thread_index() / WARP);
  u32 tensor_memory = set_up(&params, shared, warp);
  await_previous_kernel();

  if (warp < FINISHERS) {
    registers_claim(FINISHER_REGISTERS);
    finish_tiles(&params, shared, tensor_memory, warp);
  } else {
    registers_release(OTHER_REGISTERS);
    if (GATHER && warp >= GATHERERS) {
      gather_tiles(&params, shared);
    } else if (warp_elect()) {
      if (warp == LOADER) load_tiles(&params, shared);
      if (warp == MULTIPLIER && leads()) multiply_tiles(&params, shared, tensor_memory);
      if (warp == MULTIPLIER && !leads() && GATHER) relay_tiles(&params, shared);
    }
  }
  meet();
  if (warp == MULTIPLIER) tcgen05_free(CLUSTER, tensor_memory, TENSOR_COLUMNS);
}
