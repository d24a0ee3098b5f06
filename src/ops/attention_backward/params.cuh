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

/* A tuned family's three kernels meet in scratch memory, which has an entry for each batch, head and query slot. On
 * Hopper, each of two consumers keeps its own order in an entry; elsewhere only the first counter is used. */
enum { BACKWARD_CONSUMERS = 2 };

typedef struct {
  tensor_map q, k, v, grad_out; /* for Hopper */
  attention_problem problem;
  attention_gradients grad;
  attention_schedule schedule;
  attention_survey survey;
  float *statistics; /* the queries' bases, then their deltas */
  float *sums;       /* of grad_q, laid out as ends.cu says */
  u32 *turns;        /* how many tiles of keys are past adding to those sums */
  int query_slots;
} backward_params;

#endif
