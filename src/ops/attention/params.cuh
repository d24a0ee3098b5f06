/* The parameters of this folder's kernels. */
#ifndef KILN_OPS_ATTENTION_PARAMS_CUH
#define KILN_OPS_ATTENTION_PARAMS_CUH

#include "ptx/types.cuh"

typedef struct {
  void *data;
  i64 batch, token, head, channel; /* strides */
} attention_tensor;

enum { ATTENTION_GENERAL_QUERIES = 16, ATTENTION_GENERAL_KEYS = WARP };

typedef struct {
  attention_tensor q, k, v, out, mask, lse;
  i64 batches, queries, keys, heads;
  i64 group; /* query heads for each key head */
  float scale;
} attention_general_params;

typedef struct {
  tensor_map q, k, v, out;
  attention_tensor unmapped_out, mask, lse;
  int queries, keys, heads, group, head_size;
  int query_tiles, items_per_head, items; /* an item is one tile of queries, or a pair of them */
  float scale;
} attention_sm90_params;

#endif
