/* The argument structs of linear layers and their gradients, in the terms of operations.h. */
#ifndef KILN_LINEAR_H
#define KILN_LINEAR_H

#include "kiln/operations.h"

/* out[n] = the sum of x[..., n], in float32 and in a fixed order: a bias's gradient. */
typedef struct kiln_column_sum_args {
  kiln_header header;
  kiln_tensor x;   /* [..., N], float */
  kiln_tensor out; /* [N], float */
} kiln_column_sum_args;

#endif
