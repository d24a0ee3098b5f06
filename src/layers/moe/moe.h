/* The operations of kiln/moe.h that are made of ragged products, and their families. */
#ifndef KILN_LAYERS_MOE_MOE_H
#define KILN_LAYERS_MOE_MOE_H

#include "kiln/moe.h"
#include "operator/job.h"

#define KILN_MOE_LAYER(op)                           \
  extern const kiln_operation kiln_##op##_operation; \
  extern const kiln_family kiln_##op##_cpu, kiln_##op##_products

KILN_MOE_LAYER(moe);
KILN_MOE_LAYER(moe_backward);
KILN_MOE_LAYER(moe_experts);
KILN_MOE_LAYER(moe_experts_backward);
KILN_MOE_LAYER(group_gemm);
KILN_MOE_LAYER(group_gemm_backward);
KILN_MOE_LAYER(group_mlp);
KILN_MOE_LAYER(group_mlp_backward);
KILN_MOE_LAYER(moe_up_proj_act);
KILN_MOE_LAYER(moe_down_proj_dact);

#endif
