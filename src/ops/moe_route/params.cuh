/* The parameters of this folder's kernel. */
#ifndef KILN_OPS_MOE_ROUTE_PARAMS_CUH
#define KILN_OPS_MOE_ROUTE_PARAMS_CUH

#include "ptx/types.cuh"

typedef struct {
  strided_rows logits;
  strided_rows weights; /* written; in the backward pass their gradient, which is read */
  strided_rows out;     /* the ids; in the backward pass the logits' gradient */
  i64 tokens;
  int experts, top_k, normalize;
} route_params;

#endif
