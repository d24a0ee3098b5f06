/* What the launchers of the three Hopper families share. */
#ifndef KILN_OPS_ATTENTION_HOPPER_H
#define KILN_OPS_ATTENTION_HOPPER_H

#include "ops/attention/attention.h"

enum { HOPPER_BARRIER_BYTES = 384, HOPPER_RESERVED_BYTES = 1024 /* of an SM's shared memory, for each block */ };

#define HOPPER_UNREADABLE "it needs 16-bit inputs with dense heads that start on 16-byte boundaries"

/* Whether TMA can bring a [B, S, H, D] tensor to the tensor cores from where it lies. */
bool kiln_hopper_reads(const kiln_tensor *tensor);

/* The head size that products are formed over. TMA supplies zeros for the rest. */
int kiln_hopper_head(const attention_problem *problem);

/* Whether scores need nothing but a positive scale, which the softmax then folds into its exponent. */
bool kiln_hopper_folds_scale(const attention_problem *problem);

/* Its coordinates are a channel, a token, a head and a batch. When sequences are packed, the last is instead the token
 * that the sequence starts at. */
kiln_status kiln_hopper_map(kiln_job *job, tensor_map *map, const attention_problem *problem, kiln_tensor tensor,
                            kiln_box box);

/* A schedule with no tickets. `head_bytes` is what one head's items share. */
attention_schedule kiln_hopper_schedule(int64_t heads, int64_t tiles, double head_bytes);

/* Surveys the masks, if there are any. */
kiln_status kiln_hopper_survey(kiln_job *job, const kiln_call *call, const attention_problem *problem, int tile_queries,
                               int tile_keys, attention_survey *survey);

#endif
