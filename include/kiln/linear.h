/* The argument structs of linear layers and their gradients, in the terms of operations.h.
 *
 * Weights are [outputs, inputs]. Under a gated activation, a weight's H rows are H / 2 gates and then the H / 2 values
 * that those multiply, so I is H / 2; otherwise I is H. A backward operation computes only the gradients that it is
 * given room for, and a repeated call gives the same bits. */
#ifndef KILN_LINEAR_H
#define KILN_LINEAR_H

#include "kiln/operations.h"

/* pre = x @ weight' + bias;  out = activation(pre). */
typedef struct kiln_linear_args {
  kiln_header header;
  kiln_tensor x;      /* [..., K], float */
  kiln_tensor weight; /* [H, K], x's dtype */
  kiln_tensor bias;   /* optional: [H], float */
  kiln_tensor out;    /* [..., I], float */
  kiln_tensor pre;    /* optional output: [..., H], float */
  int32_t activation; /* kiln_activation */
  int32_t reserved;
} kiln_linear_args;

typedef struct kiln_linear_backward_args {
  kiln_header header;
  kiln_tensor x, weight;   /* as in the forward call */
  kiln_tensor pre;         /* [..., H], float; needed only with an activation */
  kiln_tensor grad_out;    /* [..., I], x's dtype */
  kiln_tensor grad_x;      /* optional: [..., K], float */
  kiln_tensor grad_weight; /* optional: [H, K], float */
  kiln_tensor grad_bias;   /* optional: [H], float */
  int32_t activation;
  int32_t reserved;
} kiln_linear_backward_args;

/* pre = x @ weight1' + bias1;  hidden = activation(pre);  out = hidden @ weight2' + bias2. */
typedef struct kiln_mlp_args {
  kiln_header header;
  kiln_tensor x;       /* [..., K], float */
  kiln_tensor weight1; /* [H, K], x's dtype */
  kiln_tensor weight2; /* [N, I], x's dtype */
  kiln_tensor bias1;   /* optional: [H], float */
  kiln_tensor bias2;   /* optional: [N], float */
  kiln_tensor out;     /* [..., N], float */
  kiln_tensor pre;     /* optional output: [..., H], float */
  kiln_tensor hidden;  /* optional output: [..., I], x's dtype */
  int32_t activation;  /* kiln_activation */
  int32_t reserved;

  /* Optional, for a gated activation whose halves are kept apart: weight1 and bias1 then have only the gates, and these
   * the values. So I is H, and pre is [..., 2 * H]. */
  kiln_tensor weight_up; /* as weight1 */
  kiln_tensor bias_up;   /* [H], float */
} kiln_mlp_args;

typedef struct kiln_mlp_backward_args {
  kiln_header header;
  kiln_tensor x, weight1, weight2, pre, hidden; /* as in the forward call */
  kiln_tensor grad_out;                         /* [..., N], x's dtype */

  /* Each is optional, float, and of the shape of what it is named after. */
  kiln_tensor grad_x, grad_weight1, grad_weight2, grad_bias1, grad_bias2;
  int32_t activation;
  int32_t reserved;
  kiln_tensor weight_up;                    /* as in the forward call */
  kiln_tensor grad_weight_up, grad_bias_up; /* optional */
} kiln_mlp_backward_args;

#endif
