/* The operations of kiln/linear.h that are made of products, and their families. */
#ifndef KILN_LAYERS_LINEAR_LINEAR_H
#define KILN_LAYERS_LINEAR_LINEAR_H

#include "kiln/linear.h"
#include "operator/job.h"

enum { LINEAR_M = 1, LINEAR_K, LINEAR_H, LINEAR_I, LINEAR_N };

extern const kiln_operation kiln_linear_operation, kiln_linear_backward_operation;
extern const kiln_family kiln_linear_cpu, kiln_linear_products, kiln_linear_backward_cpu, kiln_linear_backward_products;

extern const kiln_operation kiln_mlp_operation, kiln_mlp_backward_operation;
extern const kiln_family kiln_mlp_cpu, kiln_mlp_products, kiln_mlp_backward_cpu, kiln_mlp_backward_products;

#endif
