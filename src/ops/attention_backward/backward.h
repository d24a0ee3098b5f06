/* The operation of kiln_attention_backward_args, and its families. It has the forward pass's dimensions. */
#ifndef KILN_OPS_ATTENTION_BACKWARD_BACKWARD_H
#define KILN_OPS_ATTENTION_BACKWARD_BACKWARD_H

#include "ops/attention/attention.h"
#include "ops/attention_backward/params.cuh"

extern const kiln_operation kiln_attention_backward_operation;
extern const kiln_family kiln_attention_backward_cpu, kiln_attention_backward_general, kiln_attention_backward_sm80,
    kiln_attention_backward_sm90, kiln_attention_backward_repack;

attention_problem kiln_attention_backward_problem(const kiln_call *call);
attention_gradients kiln_attention_gradients(const kiln_call *call);

#endif
