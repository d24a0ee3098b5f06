/* out = activation(alpha * a @ b + bias) + beta * c, on Hopper's tensor cores.
 *
 * Blocks are persistent, and take TILE_M x TILE_N tiles in an order that keeps their operands in L2. One producer
 * thread fills a ring of stages by TMA, 64 of K at a time, and CONSUMERS warpgroups multiply them. Two consumers either
 * split each tile's rows, or (PING_PONG) take whole tiles in turn, so that one's epilogue hides behind the other's
 * products. The blocks of a cluster lie along M: each loads its share of b, and multicasts it to all.
 *
 * A transposed operand is dense along M or N, not K. TMA supplies zeros past every edge, so any size works.
 * Each sum runs along K in order, so results repeat exactly. */
#include "ops/activation.cuh"
#include "ops/gemm/params.cuh"
#include "ptx/ring.cuh"
#include "ptx/staging.cuh"
#include "ptx/wgmma.cuh"

enum {
  TILE_K = GEMM_TILE_K,
  WIDTH = 2 * TILE_K, /* bytes in a row of an operand's box */
  SLAB = 64,          /* rows in one product, and columns in a transposed box */
  SLAB_BYTES = SLAB * WIDTH,
  TEAM = PING_PONG ? 1 : CONSUMERS, /* warpgroups that share a tile */
  SLABS = TILE_M / TEAM / SLAB,     /* for each of them */
  SUMS = TILE_N / 2,                /* for each thread and slab */
  OUT_WIDTH = TILE_N * SIZE_OF(OUT_DTYPE) < 128 ? TILE_N * SIZE_OF(OUT_DTYPE) : 128,
  OUT_COLUMNS = OUT_WIDTH / SIZE_OF(OUT_DTYPE),
  PIECE = C_DTYPE != ABSENT && SLABS * SUMS > 64 ? 64 : TILE_N, /* columns whose c fits in the spare registers */
  BAND = 16 / CLUSTER,                                          /* rows of tiles that are finished together */
  TURN_BARRIER = 1
};
STATIC_ASSERT(TILE_N % OUT_COLUMNS == 0 && (!B_TRANSPOSED || TILE_N % SLAB == 0), "a tile is whole boxes");

typedef struct {
  u8 a[STAGES][TILE_M * WIDTH];
  u8 b[STAGES][TILE_N * WIDTH];
  u8 out[CONSUMERS * WARPGROUP / WARP][GEMM_OUT_BOXES][WARP_ROWS * OUT_WIDTH];
  stage_barriers ring[STAGES];
} storage;
STATIC_ASSERT(sizeof(storage) <= SHARED_BYTES, "shared memory");

typedef struct {
  int batch, row, column;
} place;

/* A cluster takes tiles first_tile(), first_tile() + tile_stride(), and so on. */
DEVICE int first_tile(void) { return block_index() / CLUSTER; }
DEVICE int tile_stride(void) { return block_count() / CLUSTER; }

/* Tiles are numbered down each column of a band, so that those in flight share few rows of a and few columns of b. */
DEVICE place locate(const gemm_sm90_params *p, int tile) {
  u32 per_batch = (u32)(p->tiles_m * p->tiles_n), per_band = (u32)(BAND * p->tiles_n);
  u32 in_batch = (u32)tile % per_batch, band = in_batch / per_band, in_band = in_batch % per_band;
  u32 height = (u32)min_int(BAND, p->tiles_m - (int)band * BAND);
  int cluster_row = (int)(band * BAND + in_band % height);
  place at = {(int)((u32)tile / per_batch), (cluster_row * CLUSTER + block_index() % CLUSTER) * TILE_M,
              (int)(in_band / height) * TILE_N};
  return at;
}

/* Loads `rows` rows of an operand at depth k. When `blocks` share them, each loads a part of every box for all. */
DEVICE void load_operand(u8 *tile, const tensor_map *map, mbarrier *full, bool transposed, int rows, int blocks,
                         int batch, int row, int k) {
  int part = (transposed ? TILE_K : rows) / blocks * (block_index() % blocks);
  UNROLL for (int box = 0; box < (transposed ? rows / SLAB : 1); box++) {
    u8 *to = tile + box * SLAB_BYTES + part * WIDTH;
    int x = transposed ? row + box * SLAB : k, y = (transposed ? k : row) + part;
    if (blocks == 1)
      tma_load_3d(to, map, full, x, y, batch);
    else
      tma_multicast_3d(to, map, full, x, y, batch, (u16)((1 << blocks) - 1));
  }
}

DEVICE void produce(const gemm_sm90_params *p, storage *shared) {
  ring_position next = {0, 0};
  for (int tile = first_tile(); tile < p->tiles; tile += tile_stride()) {
    place at = locate(p, tile);
    ROLLED for (int step = 0; step < p->steps; step++, ring_advance(&next, STAGES)) {
      mbarrier *full = ring_acquire(shared->ring, next, (TILE_M + TILE_N) * WIDTH);
      load_operand(shared->a[next.stage], &p->a, full, A_TRANSPOSED, TILE_M, 1, at.batch * p->a_batch_step, at.row,
                   step * TILE_K);
      load_operand(shared->b[next.stage], &p->b, full, B_TRANSPOSED, TILE_N, CLUSTER, at.batch * p->b_batch_step,
                   at.column, step * TILE_K);
    }
  }
}

/* The bytes from one product's operand to the next, 16 further along K. */
DEVICE int k_advance(bool transposed) { return transposed ? 16 * WIDTH : 32; }

/* Issues a tile's products, and gives the stage that the last of them, still in flight, reads. */
DEVICE u32 multiply(storage *shared, ring_position *next, int steps, int first_slab, float sums[SLABS][SUMS]) {
  u32 in_flight = 0;
  int step = 0;
  ROLLED do { /* a loop that might not run would make the compiler copy the sums, and so wait for them */
    u64 a = describe_tile(shared->a[next->stage] + first_slab * SLAB_BYTES, WIDTH, SLAB_BYTES);
    u64 b = describe_tile(shared->b[next->stage], WIDTH, SLAB_BYTES);
    ring_wait(shared->ring, *next);
    wgmma_fence();
    UNROLL for (int k = 0; k < TILE_K / 16; k++) {
      UNROLL for (int slab = 0; slab < SLABS; slab++) {
        wgmma_shared(TILE_N, DTYPE, sums[slab], descriptor_plus(a, slab * SLAB_BYTES + k * k_advance(A_TRANSPOSED)),
                     A_TRANSPOSED, descriptor_plus(b, k * k_advance(B_TRANSPOSED)), B_TRANSPOSED, step > 0 || k > 0);
      }
    }
    wgmma_commit();
    wgmma_wait(1);
    if (step > 0) ring_release(shared->ring, in_flight, CLUSTER);
    in_flight = next->stage;
    ring_advance(next, STAGES);
  }
  while (++step < steps)
    ;
  return in_flight;
}

/* Two neighbouring columns of a row of bias or c. Past the edge it repeats the last, so that no load needs a branch. */
DEVICE void load_pair(float *pair, const gemm_matrix *matrix, int dtype, i64 row_start, int column, int offset, int n) {
  if (WHOLE_PAIRS) {
    load_floats(pair, (const char *)matrix->data + (row_start + column) * SIZE_OF(dtype), dtype, offset, 2);
  } else {
    UNROLL for (int i = 0; i < 2; i++) {
      pair[i] = load_float(matrix->data, dtype, row_start + min_int(column + offset + i, n - 1) * matrix->column);
    }
  }
}

/* Turns a piece of a warp's 16 rows into results. It stores nothing, so all its loads can be in flight together. */
DEVICE void finish_piece(const gemm_sm90_params *p, place at, float *sums) {
  const gemm_epilogue *e = &p->epilogue;
  int column = at.column + lane_column();
  UNROLL for (int i = 0; i < PIECE / 2; i += 2) {
    float bias[2] = {0, 0}, c[2];
    i64 c_row = at.batch * e->c.batch + min_int(at.row + lane_row() + 8 * sum_half(i), p->m - 1) * e->c.row;
    if (BIAS_DTYPE != ABSENT) load_pair(bias, &e->bias, BIAS_DTYPE, 0, column, sum_column(i), p->n);
    if (C_DTYPE != ABSENT) load_pair(c, &e->c, C_DTYPE, c_row, column, sum_column(i), p->n);
    UNROLL for (int j = 0; j < 2; j++) {
      sums[i + j] = fast_activate(ACTIVATION, e->alpha * sums[i + j] + bias[j]);
      if (C_DTYPE != ABSENT) sums[i + j] += e->beta * c[j];
    }
  }
}

/* Copies a box to a result that TMA cannot address, with the lanes along each row. */
DEVICE void scatter_box(const gemm_sm90_params *p, const u8 *box, place at) {
  const gemm_matrix *out = &p->epilogue.out;
  int rows = min_int(WARP_ROWS, p->m - at.row), columns = min_int(OUT_COLUMNS, p->n - at.column);
  for (int column = thread_index() % WARP; column < columns; column += WARP) {
    i64 to = at.batch * out->batch + at.row * out->row + (at.column + column) * out->column;
    for (int row = 0; row < rows; row++, to += out->row) {
      const u8 *from = box + swizzle(row * OUT_WIDTH + column * SIZE_OF(OUT_DTYPE), OUT_WIDTH);
      if (OUT_DTYPE == F32)
        ((u32 *)out->data)[to] = *(const u32 *)from;
      else
        ((u16 *)out->data)[to] = *(const u16 *)from;
    }
  }
}

DEVICE void store_piece(const gemm_sm90_params *p, storage *shared, int warp, int *boxes_used, place at,
                        const float *sums) {
  UNROLL for (int first = 0; first < PIECE; first += OUT_COLUMNS, at.column += OUT_COLUMNS) {
    u8 *box = shared->out[warp][(*boxes_used)++ & (GEMM_OUT_BOXES - 1)];
    stage_sums(box, GEMM_OUT_BOXES, OUT_WIDTH, OUT_DTYPE, sums + first / 2);
    if (!OUT_MAPPED) {
      scatter_box(p, box, at);
    } else if (thread_index() % WARP == 0) {
      tma_store_3d(&p->out, box, at.column, at.row, at.batch);
      tma_store_commit();
    }
  }
}

DEVICE void consume(const gemm_sm90_params *p, storage *shared, int warp) {
  int consumer = warp / 4, first_slab = PING_PONG ? 0 : consumer * SLABS, boxes_used = 0;
  int first = first_tile() + (PING_PONG ? consumer * tile_stride() : 0);
  ring_position next = {0, 0};
  for (int tile = first; tile < p->tiles; tile += CONSUMERS / TEAM * tile_stride()) {
    if (PING_PONG && tile != first_tile()) {
      ring_skip(&next, STAGES, (u32)p->steps);
      named_sync(TURN_BARRIER + consumer, 2 * WARPGROUP);
    }
    float sums[SLABS][SUMS];
    u32 last_stage = multiply(shared, &next, p->steps, first_slab, sums);
    if (PING_PONG && tile + tile_stride() < p->tiles) named_arrive(TURN_BARRIER + 1 - consumer, 2 * WARPGROUP);
    place at = locate(p, tile);
    wgmma_wait(0);
    UNROLL for (int slab = 0; slab < SLABS; slab++) wgmma_pin(sums[slab], SUMS);
    ring_release(shared->ring, last_stage, CLUSTER);

    UNROLL for (int slab = 0; slab < SLABS; slab++) {
      UNROLL for (int column = 0; column < TILE_N; column += PIECE) {
        place piece = {at.batch, at.row + (first_slab + slab) * SLAB + warp % 4 * WARP_ROWS, at.column + column};
        finish_piece(p, piece, sums[slab] + column / 2);
        store_piece(p, shared, warp, &boxes_used, piece, sums[slab] + column / 2);
      }
    }
  }
  if (thread_index() % WARP == 0) tma_store_wait(0);
}

KERNEL(gemm_sm90, gemm_sm90_params) {
  storage *shared = (storage *)shared_memory();
  int warp = warp_uniform(thread_index() / WARP);
  bool producer = thread_index() == CONSUMERS * WARPGROUP;
  if (producer) {
    tma_prefetch_map(&params.a);
    tma_prefetch_map(&params.b);
    if (OUT_MAPPED) tma_prefetch_map(&params.out);
    ring_init(shared->ring, STAGES, TEAM * 4 * CLUSTER);
    barrier_init_fence();
  }
  if (CLUSTER > 1)
    cluster_sync();
  else
    block_sync();
  await_previous_kernel();

  if (warp >= CONSUMERS * 4) {
    if (CONSUMERS > 1) registers_release(40);
    if (producer) produce(&params, shared);
  } else {
    if (CONSUMERS > 1) registers_claim(232);
    consume(&params, shared, warp);
  }
  if (CLUSTER > 1) cluster_sync(); /* the other blocks may still arrive at this one's barriers */
}
