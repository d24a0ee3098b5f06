/* The parameters of this folder's kernels. */
#ifndef KILN_OPS_EMBEDDING_PARAMS_CUH
#define KILN_OPS_EMBEDDING_PARAMS_CUH

#include "ptx/types.cuh"

typedef struct {
  const void *ids, *type_ids;
  strided id_layout, type_layout;
  strided_rows weight, position_weight, type_weight, out;
  i64 tokens, length, width, vocabulary, types;
} embedding_params;

#endif
