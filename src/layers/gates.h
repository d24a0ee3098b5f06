/* An activation in the epilogue of the product before it, and its derivative in that of the backward product after. */
#ifndef KILN_LAYERS_GATES_H
#define KILN_LAYERS_GATES_H

#include "base/tensor.h"
#include "kiln/gemm.h"

/* The width that an activation makes of this one; which, under a gated one, must be even. */
int64_t kiln_activated_width(int32_t activation, int64_t width);
kiln_status kiln_check_halves(int32_t activation, int64_t width);

/* The gates, and what they multiply. Without gates, those are all and nothing. */
typedef struct {
  kiln_tensor gate, up;
} kiln_halves;

/* Along the last dimension, where the gates come first or, if `interleaved`, at the even places. */
kiln_halves kiln_halves_of(kiln_tensor tensor, int32_t activation, bool interleaved);

/* Holds a product's texts until it has run. */
typedef struct {
  char epilogue[192], operand_names[16], stored_names[32];
} kiln_epilogue_texts;

/* Makes the result activation(pre), where pre is what the product gave before. `pre` may be absent, and otherwise
 * receives that. The optional `scales` are a factor for each row of the result. */
void kiln_fuse_activation(kiln_gemm_args *gemm, kiln_epilogue_texts *texts, int32_t activation, kiln_halves pre,
                          kiln_tensor scales);

/* For a product G, whose `out` is grad_pre.gate, that is the gradient of scales * activation(pre). */
typedef struct {
  kiln_halves pre, grad_pre;
  kiln_tensor scales;   /* optional */
  kiln_tensor postact;  /* optional: receives scales * activation(pre) */
  kiln_tensor products; /* optional: receives G * activation(pre), whose rows add up to the scales' gradients */
} kiln_slope;

void kiln_fuse_slope(kiln_gemm_args *gemm, kiln_epilogue_texts *texts, int32_t activation, const kiln_slope *slope);

#endif
