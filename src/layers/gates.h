/* An activation in the epilogue of the product before it, and its derivative in that of the backward product after. */
#ifndef KILN_LAYERS_GATES_H
#define KILN_LAYERS_GATES_H

#include "kiln/gemm.h"
#include "ops/activation.h"

/* Makes the result activation(pre), where pre is what the product gave before. `pre` receives that, unless absent. */
void kiln_fuse_activation(kiln_gemm_args *gemm, int32_t activation, kiln_halves pre);

/* Makes a product that gives the gradient of activation(pre) give that of pre. */
void kiln_fuse_slope(kiln_gemm_args *gemm, int32_t activation, kiln_halves pre, kiln_halves grad_pre);

#endif
