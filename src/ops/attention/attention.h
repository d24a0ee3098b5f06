/* The operation of kiln_attention_args, and its families. */
#ifndef KILN_OPS_ATTENTION_ATTENTION_H
#define KILN_OPS_ATTENTION_ATTENTION_H

#include "kiln/operations.h"
#include "operator/job.h"

enum { ATTENTION_B = 1, ATTENTION_S, ATTENTION_T, ATTENTION_H, ATTENTION_G, ATTENTION_D };

enum { ATTENTION_MAX_HEAD_SIZE = 256 };

extern const kiln_operation kiln_attention_operation;
extern const kiln_family kiln_attention_cpu, kiln_attention_general, kiln_attention_sm90, kiln_attention_repack;

/* Whether the Hopper family can address a [B, S, H, D] tensor where it lies. */
bool kiln_attention_sm90_addresses(const kiln_tensor *tensor);

#endif
