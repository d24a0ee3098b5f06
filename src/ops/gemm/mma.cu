/* A GEMM and its epilogue on the tensor cores of GPUs whose warps multiply by themselves (mma.sync).
 *
 * Blocks are persistent, and take TILE_M x TILE_N tiles in the order of tiles.cuh. All warps do the same: they load
 * STEP_BYTES of K into a ring of stages, STAGES - 1 steps ahead, and each multiplies its own rectangle of the tile,
 * reading one slice of a stage into registers while it multiplies the slice before. A tile's first loads may start
 * before the previous tile's epilogue, which passes its results through the one stage that they leave free.
 *
 * Under SPLIT_K, that many blocks share a tile, and the last to be done adds up their sums from global memory.
 * The order of each sum depends only on K and the configuration, so results repeat exactly. */
#define FRESH_THREAD_INDEX
#include "ops/gemm/mma_loads.cuh"

#include "ops/gemm/block_scales.cuh"
#include "ops/gemm/finish.cuh"
#include "ptx/atomic.cuh"
#include "ptx/mma.cuh"

/* ---- Products ---- */

/* One slice of a warp's operands. */
typedef struct {
  u32 a[4 * WARP_SLABS], b[SUMS / 2];
} fragments;

/* Where the row is that this lane names for the warp's first 16 lines of an operand, in the first slice. */
DEVICE int first_row(int operand) {
  int lane = thread_index() % WARP, odd = lane / 8 % 2, later = lane / 16, width = box_width(operand);
  int line = warp_line(operand) + 8 * (operand == A ? odd : later), half = operand == A ? later : odd;
  if (!is_transposed(operand)) return swizzle((line + lane % 8) * width + 16 * half, width);
  return swizzle(line / GEMM_SLAB * BOX_BYTES + (8 * half + lane % 8) * width + line % GEMM_SLAB * 2, width);
}

/* Loads the warp's `lines`, 16 at a time. The swizzle is an exclusive or, so each further 32 bytes along a row is one
 * too. */
DEVICE void load_lines(u32 *words, const storage *shared, int operand, int first, int lines, int slice) {
  const u8 *tile = (const u8 *)shared->stages + start_in_stage(operand);
  UNROLL for (int i = 0; i < lines / 16; i++) {
    if (is_transposed(operand))
      load_matrices_transposed(words + 4 * i, tile + (first ^ 32 * i) + 16 * slice * box_width(operand));
    else
      load_matrices(words + 4 * i, tile + (first ^ 32 * slice) + 16 * i * box_width(operand));
  }
  bool rounds = A_DTYPE == F32 && is_copied(operand); /* TMA rounds as it loads */
  UNROLL for (int i = 0; i < lines / 4 && rounds; i++) words[i] = round_to_tf32(words[i]);
}

DEVICE void load_fragments(fragments *to, const storage *shared, const int *rows, int slice) {
  load_lines(to->a, shared, A, rows[A], WARP_SLABS * SLAB, slice);
  UNROLL for (int i = 0; i < PRODUCTS; i++) {
    load_lines(to->b + i * WARP_COLUMNS / 4, shared, B + i, rows[B], WARP_COLUMNS, slice);
  }
}

DEVICE void clear_sums(float sums[WARP_SLABS][SUMS]) {
  UNROLL for (int i = 0; i < WARP_SLABS * SUMS; i++) sums[i / SUMS][i % SUMS] = 0;
}

DEVICE void load_scales(block_scales *scales, const gemm_params *p, place at, int step) {
  UNROLL for (int slab = 0; slab < WARP_SLABS; slab++, at.row += SLAB) scales[slab] = load_block_scales(p, at, step);
}

/* Tensor cores may keep only about 14 bits of an fp8 sum, so each step's joins the total by ordinary arithmetic. */
DEVICE void add_step(float sums[WARP_SLABS][SUMS], float step[WARP_SLABS][SUMS], const block_scales *scales) {
  UNROLL for (int i = 0; i < WARP_SLABS * SUMS; i++) {
    const block_scales *own = &scales[i / SUMS];
    sums[i / SUMS][i % SUMS] += own->rows[0][sum_half(i)] * own->columns * step[i / SUMS][i % SUMS];
  }
  clear_sums(step);
}

DEVICE void multiply_slice(float sums[WARP_SLABS][SUMS], const fragments *from) {
  mma(WARP_SLABS * SLAB, 2 * SUMS, A_DTYPE, B_DTYPE, sums[0], from->a, from->b);
}

/* Each step multiplies the last slice of the step before, so that there is work to do while it reads its own first.
 * The feed has been opened, and `at` is the warp's place. */
DEVICE void multiply(const gemm_mma_params *p, feed *f, storage *shared, u32 *parities, place at,
                     float sums[WARP_SLABS][SUMS]) {
  const gemm_order *order = &p->common.order;
  const int first_rows[] = {first_row(A), first_row(B)};
  fragments held[2] = {0};
  float fp8_sums[WARP_SLABS][SUMS], (*running)[SUMS] = OPERAND_BYTES == 1 ? fp8_sums : sums;
  block_scales scales[WARP_SLABS];
  load_scales(scales, &p->common, at, step_boundary(order, at, 0));
  bool copies_last = WIDE_WARPS && !TMA_LOADS; /* the order that was measured to be the fastest */
  int reading = 0, filling = STAGES - 1;
  clear_sums(sums);
  if (OPERAND_BYTES == 1) clear_sums(fp8_sums);
  ROLLED for (int step = step_boundary(order, at, 0); step < step_boundary(order, at, 1); step++) {
    await_stage(shared, reading, parities);
    const int rows[] = {offset_in_ring(reading, first_rows[A]), offset_in_ring(reading, first_rows[B])};
    UNROLL for (int slice = 0; slice < SLICES; slice++) {
      load_fragments(&held[slice % 2], shared, rows, slice);
      if (!copies_last) start_loads(p, f, shared, filling, slice);
      multiply_slice(running, &held[1 - slice % 2]);
      if (copies_last) start_loads(p, f, shared, filling, slice);
      if (OPERAND_BYTES == 1 && slice == 0) {
        add_step(sums, fp8_sums, scales);
        load_scales(scales, &p->common, at, step);
      }
    }
    filling = reading, reading = reading == STAGES - 1 ? 0 : reading + 1;
  }
  multiply_slice(running, &held[1]);
  if (OPERAND_BYTES == 1) add_step(sums, fp8_sums, scales);
  close_feed();
}

/* ---- Tiles ---- */

/* Loading during the epilogue takes registers, which wide warps lack beside a list of tiles or several results. */
enum { LOADS_AHEAD = !WIDE_WARPS || (!RAGGED && STORES == 1) };

/* Leaves a warp's sums for the others that share them. The last to come adds up all, in the order of their ranks, and
 * is the one for which this is true. */
DEVICE bool gather_partials(const gemm_mma_params *p, int tile, float sums[WARP_SLABS][SUMS]) {
  enum { COUNT = WARP_SLABS * SUMS };
  int lane = thread_index() % WARP, before = 0;
  i64 share = (i64)tile * WARPS + thread_index() / WARP;
  float *partials = p->partials + share * SPLIT_K * COUNT * WARP + 4 * lane;
  UNROLL for (int i = 0; i < COUNT; i += 4) {
    store_floats(partials, F32, (rank_among(SPLIT_K) * COUNT + i) * WARP, &sums[i / SUMS][i % SUMS], 4);
  }
  warp_sync();
  if (lane == 0) before = (int)add_acquire_release(&p->arrivals[share], 1);
  warp_sync();
  if (warp_uniform(before) < SPLIT_K - 1) return false;

  if (lane == 0) p->arrivals[share] = 0;
  UNROLL for (int i = 0; i < COUNT; i += 4) {
    float *total = &sums[i / SUMS][i % SUMS], part[4];
    UNROLL for (int rank = 0; rank < SPLIT_K; rank++) {
      load_floats(part, partials, F32, (rank * COUNT + i) * WARP, 4);
      UNROLL for (int j = 0; j < 4; j++) total[j] = rank ? total[j] + part[j] : part[j];
    }
  }
  return true;
}

/* Each slab in turn moves to the first one's registers. Unrolled, the compiler would work on all at once, and spill. */
DEVICE void finish_tile(const gemm_params *p, storage *shared, place at, float sums[WARP_SLABS][SUMS]) {
  outlet way = {shared->stages[STAGES - 1].out[thread_index() / WARP], 0};
  ROLLED for (int slab = 0; slab < WARP_SLABS; slab++, at.row += SLAB) {
    batch_inputs inputs;
    fetch_batch(p, at, 0, &inputs);
    finish_rows(p, &way, at, &inputs, sums);
    UNROLL for (int i = SUMS; i < WARP_SLABS * SUMS; i++) sums[i / SUMS - 1][i % SUMS] = sums[i / SUMS][i % SUMS];
  }
  if (TMA_LOADS) async_proxy_fence(); /* before TMA fills that stage again */
}

KERNEL(gemm_mma, gemm_mma_params) {
  const gemm_params *p = &params.common;
  storage *shared = (storage *)shared_memory();
  if (TMA_LOADS && thread_index() == 0) prepare_boxes(p, shared);
  if (TMA_LOADS) block_sync();
  await_previous_kernel();

  tile_walk walk = start_walk(&p->order, first_tile());
  if (walk.tile >= walk.count) return;
  feed f;
  open_feed(&params, &f, shared, take_tile(&p->order, &walk, tile_stride()));
  u32 parities = 0;
  while (walk.tile < walk.count) {
    int tile = walk.tile;
    place at = f.at;
    at.row += warp_line(A), at.column += warp_line(B);
    UNROLL for (int slab = 0; slab < WARP_SLABS; slab++) prefetch_rows(p, at, slab * SLAB);
    float sums[WARP_SLABS][SUMS];
    multiply(&params, &f, shared, &parities, at, sums);
    bool finishes = SPLIT_K == 1 || gather_partials(&params, tile, sums);

    if (finishes && !LOADS_AHEAD) finish_tile(p, shared, at, sums);
    walk.tile += tile_stride();
    if (walk.tile < walk.count) open_feed(&params, &f, shared, take_tile(&p->order, &walk, tile_stride()));
    if (finishes && LOADS_AHEAD) finish_tile(p, shared, at, sums);
  }
}
