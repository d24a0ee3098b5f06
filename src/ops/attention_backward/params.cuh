/* The parameters of this folder's kernels. */
#ifndef KILN_OPS_ATTENTION_BACKWARD_PARAMS_CUH
#define KILN_OPS_ATTENTION_BACKWARD_PARAMS_CUH

#include "ops/attention/params.cuh"

typedef struct {
  attention_tensor out, q, k, v;
} attention_gradients;

enum { BACKWARD_GENERAL_ROWS = 8 };

/* A query's delta is the sum of out * grad_out, which is also its weights' mean of their own gradients. */
typedef struct {
  attention_problem problem;
  attention_gradients grad;
  attention_tensor deltas;
} backward_general_params;

/* The Hopper family's three kernels meet in scratch memory, which has an entry for each batch, head and query slot. */
enum { BACKWARD_CONSUMERS = 2 };

typedef struct {
  tensor_map q, k, v, grad_out;
  attention_problem problem;
  attention_gradients grad;
  attention_schedule schedule;
  attention_survey survey;
  float *statistics; /* the queries' bases, then their deltas */
  float *sums;       /* of grad_q, in pieces of 64 queries, laid out as a warpgroup holds them */
  u32 *turns;        /* for each consumer's pieces, how many tiles of keys are past adding to them */
  int query_slots;
} backward_sm90_params;

#endif
