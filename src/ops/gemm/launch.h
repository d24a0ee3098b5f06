/* What the GEMM's GPU families pass to their kernels alike. */
#ifndef KILN_OPS_GEMM_LAUNCH_H
#define KILN_OPS_GEMM_LAUNCH_H

#include "ops/gemm/gemm.h"
#include "ops/gemm/params.cuh"

static inline gemm_matrix kiln_gemm_matrix(kiln_tensor tensor) {
  return (gemm_matrix){tensor.data, tensor.strides[0], tensor.strides[1], tensor.strides[2]};
}

static inline gemm_epilogue kiln_gemm_epilogue(const kiln_gemm_args *args) {
  return (gemm_epilogue){.bias = {.data = args->bias.data, .column = args->bias.strides[0]},
                         .c = kiln_gemm_matrix(args->c),
                         .out = kiln_gemm_matrix(args->out),
                         .alpha = (float)args->alpha,
                         .beta = (float)args->beta};
}

#endif
