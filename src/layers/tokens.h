/* What the layers that are made of products share: tokens as the rows of a matrix, and products as child calls. */
#ifndef KILN_LAYERS_TOKENS_H
#define KILN_LAYERS_TOKENS_H

#include "kiln/gemm.h"
#include "operator/job.h"

/* A float tensor [..., N] as a matrix. One whose leading dimensions do not merge goes through a dense copy. */
typedef struct {
  kiln_tensor given, copy, matrix;
} kiln_tokens;

/* For an output: write its matrix, and then deliver it. An absent tensor has an absent matrix. */
kiln_tokens kiln_tokens_of(kiln_job *job, const kiln_tensor *tensor);
kiln_status kiln_tokens_deliver(kiln_job *job, const kiln_tokens *output);

/* For an input. */
kiln_status kiln_tokens_gather(kiln_job *job, const kiln_tensor *input, kiln_tensor *matrix);

kiln_gemm_args kiln_product_of(kiln_tensor a, kiln_tensor b, kiln_tensor out);

/* Does nothing for a result that is not wanted. */
kiln_status kiln_job_multiply(kiln_job *job, const kiln_gemm_args *gemm);

/* Defines kiln_OP_cpu and kiln_OP_products. The same steps, run_OP, serve the CPU and every GPU, since each child call
 * finds its own tier. */
#define KILN_PRODUCT_FAMILIES(op)                                                \
  const kiln_family kiln_##op##_cpu = {.name = #op "_cpu",                       \
                                       .operation = &kiln_##op##_operation,      \
                                       .tier = KILN_TIER_CPU,                    \
                                       .composite = true,                        \
                                       .run = run_##op};                         \
  const kiln_family kiln_##op##_products = {.name = #op "_products",             \
                                            .operation = &kiln_##op##_operation, \
                                            .tier = KILN_TIER_GENERAL,           \
                                            .composite = true,                   \
                                            .run = run_##op}

#endif
