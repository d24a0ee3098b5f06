/* The parameters of this folder's kernels. */
#ifndef KILN_OPS_MOE_SORT_PARAMS_CUH
#define KILN_OPS_MOE_SORT_PARAMS_CUH

#include "ptx/types.cuh"

enum { MOE_MAX_EXPERTS = 4096, MOE_MAX_ROWS = 1 << 30 };

/* A tensor's elements in row-major order. */
typedef struct {
  void *data;
  strided layout;
} sort_array;

typedef struct {
  sort_array ids, weights, rows, offsets, tokens, sorted_weights;
  u32 *chunk_counts; /* [chunks, experts + 1] */
  int pairs, top_k, experts, chunks;
  int warp_pairs; /* how many each warp takes */
} sort_params;

typedef struct {
  sort_array counts, offsets;
  int experts;
} offsets_params;

typedef struct {
  sort_array values, rows, out;
  int pairs, row_count;
} unsort_params;

#endif
