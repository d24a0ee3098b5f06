/* The operations of kiln_moe_activation_args and its gradient, and their families. */
#ifndef KILN_OPS_MOE_ACTIVATION_ACTIVATION_H
#define KILN_OPS_MOE_ACTIVATION_ACTIVATION_H

#include "kiln/moe.h"
#include "operator/job.h"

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
