/* The operations of kiln_moe_activation_args and its gradient, and their families. */
#ifndef KILN_OPS_MOE_ACTIVATION_ACTIVATION_H
#define KILN_OPS_MOE_ACTIVATION_ACTIVATION_H

#include "kiln/moe.h"
#include "operator/job.h"
#include "ops/steps.h"

/* out = activation(pre). */
typedef struct kiln_moe_activation_args {
  kiln_header header;
  kiln_tensor pre;         /* [R, H], float */
  kiln_tensor out;         /* [R, I], float */
  kiln_tensor interleaved; /* optional output: [R, H], float; a copy of pre with that layout */
  int32_t activation;      /* kiln_activation; KILN_SWIGLU */
  int32_t gate_up_layout;  /* kiln_gate_up_layout: pre's */
} kiln_moe_activation_args;

/* weighted_postact = router_weights * activation(pre), and the gradients that its own gives the two. */
typedef struct kiln_moe_activation_backward_args {
  kiln_header header;
  kiln_tensor pre;                 /* [R, H], float */
  kiln_tensor grad_out;            /* [R, I], float */
  kiln_tensor router_weights;      /* optional: [R], float */
  kiln_tensor expert_offsets;      /* optional: [E + 1], index; rows outside every group give zeros */
  kiln_tensor grad_pre;            /* [R, H], float */
  kiln_tensor weighted_postact;    /* optional output: [R, I], float */
  kiln_tensor grad_router_weights; /* optional: [R], float32 */
  int32_t activation;              /* kiln_activation; KILN_SWIGLU */
  int32_t gate_up_layout;          /* kiln_gate_up_layout: pre's, and its gradient's */
} kiln_moe_activation_backward_args;

enum { ACTIVATED_R = 1, ACTIVATED_H, ACTIVATED_I, ACTIVATED_BOUNDS };

extern const kiln_operation kiln_moe_activation_operation, kiln_moe_activation_backward_operation;
extern const kiln_family kiln_moe_activation_cpu, kiln_moe_activation_general, kiln_moe_activation_vector;
extern const kiln_family kiln_moe_activation_backward_cpu, kiln_moe_activation_backward_general,
    kiln_moe_activation_backward_vector;

/* The names of kiln_gate_up_layout's values, ending with NULL. */
extern const char *const kiln_gate_up_layout_names[];

/* A call of either operation in the backward one's terms: the forward one's copy takes the place of grad_pre. */
kiln_moe_activation_backward_args kiln_moe_activation_terms(const kiln_call *call);

#endif
