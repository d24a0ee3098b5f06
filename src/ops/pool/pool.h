/* The operation of kiln_pool_args, and its families. */
#ifndef KILN_OPS_POOL_POOL_H
#define KILN_OPS_POOL_POOL_H

#include "operator/job.h"
#include "ops/steps.h"

typedef enum kiln_pooling {
  KILN_POOL_MEAN = 0,
  KILN_POOL_MAX = 1,
  KILN_POOL_FIRST = 2,
  KILN_POOL_LAST = 3
} kiln_pooling;

/* out[b] = the mean or the maximum of a sequence's valid tokens, or the first or last of them; 0 if it has none. */
typedef struct kiln_pool_args {
  kiln_header header;
  kiln_tensor x;     /* [B, S, D], float */
  kiln_tensor mask;  /* optional: [B, S], bool; true for a valid token */
  kiln_tensor out;   /* [B, D], float */
  int32_t pooling;   /* kiln_pooling */
  int32_t normalize; /* if not 0, each row of out is divided by its Euclidean length, or by 1e-12 if that is more */
} kiln_pool_args;

enum { POOL_B = 1, POOL_S, POOL_D };

extern const kiln_operation kiln_pool_operation;
extern const kiln_family kiln_pool_cpu, kiln_pool_general, kiln_pool_vector;

#endif
