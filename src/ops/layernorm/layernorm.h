/* The operation of kiln_layernorm_args, and its families. */
#ifndef KILN_OPS_LAYERNORM_LAYERNORM_H
#define KILN_OPS_LAYERNORM_LAYERNORM_H

#include "kiln/operations.h"
#include "operator/job.h"

enum { LAYERNORM_ROWS = 1, LAYERNORM_N };

extern const kiln_operation kiln_layernorm_operation;
extern const kiln_family kiln_layernorm_cpu, kiln_layernorm_general, kiln_layernorm_vector;

/* What every kernel of it is specialised on. */
/* clang-format off */
#define KILN_LAYERNORM_DEFINES(args)                                                                             \
  {"X_DTYPE", (args)->x.dtype}, {"WEIGHT_DTYPE", (args)->weight.dtype}, {"BIAS_DTYPE", (args)->bias.dtype},      \
  {"RESIDUAL_DTYPE", (args)->residual.dtype}, {"OUT_DTYPE", (args)->out.dtype}, {"SUM_DTYPE", (args)->sum.dtype}, \
  {"MASKED", kiln_tensor_present(&(args)->mask)}
/* clang-format on */

#endif
