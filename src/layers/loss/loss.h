/* The linear cross entropy of kiln/loss.h, and its families. */
#ifndef KILN_LAYERS_LOSS_LOSS_H
#define KILN_LAYERS_LOSS_LOSS_H

#include "kiln/loss.h"
#include "ops/rows/rows.h"

enum { LOSS_M = ROWS_M, LOSS_V = ROWS_N, LOSS_K };

extern const kiln_operation kiln_linear_cross_entropy_operation, kiln_linear_cross_entropy_backward_operation;
extern const kiln_family kiln_linear_cross_entropy_cpu, kiln_linear_cross_entropy_products;
extern const kiln_family kiln_linear_cross_entropy_backward_cpu, kiln_linear_cross_entropy_backward_products;

#endif
