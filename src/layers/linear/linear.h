/* The operations of kiln/linear.h that are made of products, and their families. */
#ifndef KILN_LAYERS_LINEAR_LINEAR_H
#define KILN_LAYERS_LINEAR_LINEAR_H

#include "kiln/linear.h"
#include "operator/job.h"

enum { LINEAR_M = 1, LINEAR_K, LINEAR_H, LINEAR_I, LINEAR_N, LINEAR_P };

extern const kiln_operation kiln_linear_operation, kiln_linear_backward_operation;
extern const kiln_family kiln_linear_cpu, kiln_linear_products, kiln_linear_backward_cpu, kiln_linear_backward_products;

extern const kiln_operation kiln_mlp_operation, kiln_mlp_backward_operation;
extern const kiln_family kiln_mlp_cpu, kiln_mlp_products, kiln_mlp_backward_cpu, kiln_mlp_backward_products;

/* Whether any gradient needs that of pre. */
static inline bool kiln_mlp_wants_first_layer(const kiln_mlp_backward_args *args) {
  return kiln_tensor_present(&args->grad_x) || kiln_tensor_present(&args->grad_weight1) ||
         kiln_tensor_present(&args->grad_bias1) || kiln_tensor_present(&args->grad_weight_up) ||
         kiln_tensor_present(&args->grad_bias_up);
}

#endif
