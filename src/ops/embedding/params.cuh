/* The parameters of this folder's kernel. */
#ifndef KILN_OPS_EMBEDDING_PARAMS_CUH
#define KILN_OPS_EMBEDDING_PARAMS_CUH

#include "ptx/types.cuh"

typedef struct {
  const void *data;
  i64 pitch, step;
} embedding_table;

typedef struct {
  const void *ids, *type_ids;
  strided id_layout, type_layout;
  embedding_table weight, position_weight, type_weight;
  strided_rows out;
  i64 tokens, length, width, vocabulary, types;
} embedding_params;

#endif
