/* The parameters of this folder's kernels. Operands are [B, M, K] and [B, N, K]. */
#ifndef KILN_OPS_GEMM_PARAMS_CUH
#define KILN_OPS_GEMM_PARAMS_CUH

#include "ops/gemm/program.cuh"

enum { GEMM_SCALE_BLOCK = 128 };

/* ---- The order of tiles; see tiles.cuh ---- */

enum { GEMM_DENSE, GEMM_RAGGED_M, GEMM_RAGGED_K };
enum { GEMM_MAX_TILES = (1 << 30) - 1 };

typedef struct {
  const void *data;
  i64 step;
} gemm_integers;

/* A tile of a ragged call: its group, where that begins and ends, and its number within the group. */
typedef struct {
  ALIGNAS(16) int group;
  int begin, end, index;
} gemm_listed;

typedef struct {
  int m, n, k, steps;          /* steps along the whole of K */
  int tiles_m, tiles_n, tiles; /* of a cluster, not a block; `tiles` covers every batch */
  int band;                    /* rows of tiles that are finished together */
  union {
    gemm_listed *list; /* for a ragged call. Under a ragged M, `tiles` is a bound, and list[tiles].index the count. */
    const int *rows;   /* for a COUNTED one: how many, from the first on, are wanted */
  };
} gemm_order;

typedef struct {
  gemm_matrix matrix;
  int size;    /* of an element; 0 for no result */
  int vectors; /* its rows are whole, aligned runs of 16 bytes */
} gemm_result;

typedef struct {
  gemm_order order;
  gemm_integers offsets;
  int offset_dtype, groups, total, tile_rows, clusters;
  gemm_result results[GEMM_MAX_STORES];
} gemm_list_params;

/* ---- Kernels without tensor cores ---- */

enum { GEMM_GENERAL_TILE = 64, GEMM_GENERAL_DEPTH = 16 };

typedef struct {
  gemm_matrix a, b[2];
  gemm_matrix block_scale_a, block_scale_b;
  gemm_epilogue epilogue;
  i64 batches, m, n, k;

  /* For a ragged call. */
  gemm_order order;
  gemm_integers indices;
  i64 sources; /* a's size along the ragged dimension */
} gemm_general_params;

/* ---- Kernels with tensor cores ---- */

enum {
  GEMM_WIDTH = 128,  /* bytes of K in a stage, which is the widest swizzle */
  GEMM_SLAB = 64,    /* rows in one product, and columns in a box of a transposed operand */
  GEMM_OUT_BOXES = 2 /* for each consumer warp */
};

/* The widest box that divides a row of this many bytes. */
#define GEMM_BOX_WIDTH(bytes) ((bytes) % 128 == 0 ? 128 : (bytes) % 64 == 0 ? 64 : 32)

/* How a block's consumers work. */
enum {
  GEMM_TOGETHER,  /* they split each tile's rows */
  GEMM_PING_PONG, /* two take whole tiles in turn */
  GEMM_LIGHT      /* there is one, and two blocks share an SM */
};

/* TMA is slow to supply zeros, so a last tile that is not full has a map of its own, whose box stops at the edge. */
typedef struct {
  tensor_map whole, last;
} gemm_operand;

/* The operand that is gathered: the caller's a, as rows that are dense along K under a ragged M, and else along M. */
enum { GEMM_GATHER_A = 1, GEMM_GATHER_B };

typedef struct {
  const void *data;
  int pitch; /* in bytes */
  int rows, columns;
  gemm_integers indices;
} gemm_gather;

typedef struct {
  gemm_operand a, b[2];
  tensor_map stores[GEMM_MAX_STORES];
  gemm_epilogue epilogue;
  gemm_matrix block_scale_a, block_scale_b;
  gemm_order order;
  int a_batch_step, b_batch_step[2];
  gemm_gather gather;
} gemm_params;

#endif
