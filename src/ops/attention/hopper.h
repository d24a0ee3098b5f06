/* What the launchers of the three Hopper families share. */
#ifndef KILN_OPS_ATTENTION_HOPPER_H
#define KILN_OPS_ATTENTION_HOPPER_H

#include "ops/attention/tiled.h"

enum { HOPPER_BARRIER_BYTES = 384 };

/* Its coordinates are a channel, a token, a head and a batch. When sequences are packed, the last is instead the token
 * that the sequence starts at. */
kiln_status kiln_hopper_map(kiln_job *job, tensor_map *map, const attention_problem *problem, kiln_tensor tensor,
                            kiln_box box);

#endif
