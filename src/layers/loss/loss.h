/* The linear cross entropy of kiln/loss.h, and its families. */
#ifndef KILN_LAYERS_LOSS_LOSS_H
#define KILN_LAYERS_LOSS_LOSS_H

#include "kiln/gemm.h"
#include "kiln/loss.h"
#include "ops/rows/rows.h"

enum { LOSS_M = ROWS_M, LOSS_V = ROWS_N, LOSS_K };

extern const kiln_operation kiln_linear_cross_entropy_operation, kiln_linear_cross_entropy_backward_operation;
extern const kiln_family kiln_linear_cross_entropy_cpu, kiln_linear_cross_entropy_products;
extern const kiln_family kiln_linear_cross_entropy_backward_cpu, kiln_linear_cross_entropy_backward_products;

/* A child call for one of a chunk's products. It does nothing for a result that is not wanted. */
kiln_status kiln_loss_multiply(kiln_job *job, const kiln_gemm_args *gemm);

#endif
