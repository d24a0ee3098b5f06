/* The operation of kiln_layernorm_args, and its families. */
#ifndef KILN_OPS_LAYERNORM_LAYERNORM_H
#define KILN_OPS_LAYERNORM_LAYERNORM_H

#include "ops/norm/norm.h"

enum { LAYERNORM_ROWS = 1, LAYERNORM_N };

extern const kiln_family kiln_layernorm_general, kiln_layernorm_vector;

static inline const char *kiln_layernorm_declines(const kiln_call *call, const void *config) {
  (void)config;
  const kiln_norm_args *args = kiln_call_args(call);
  return args->rstd.dtype || args->mean.dtype || args->weight_offset != 0 ? "it has no rstd, mean or offset" : NULL;
}

/* What every kernel of it is specialised on. */
/* clang-format off */
#define KILN_LAYERNORM_DEFINES(args)                                                                             \
  {"X_DTYPE", (args)->x.dtype}, {"WEIGHT_DTYPE", (args)->weight.dtype}, {"BIAS_DTYPE", (args)->bias.dtype},      \
  {"RESIDUAL_DTYPE", (args)->residual.dtype}, {"OUT_DTYPE", (args)->out.dtype}, {"SUM_DTYPE", (args)->sum.dtype}, \
  {"MASKED", kiln_tensor_present(&(args)->mask)}
/* clang-format on */

#endif
