/* What the launchers of the two fused kernels share. */
#ifndef KILN_LAYERS_FUSED_LAUNCH_H
#define KILN_LAYERS_FUSED_LAUNCH_H

#include "layers/fused/params.cuh"
#include "layers/fused/tape.h"
#include "layers/plan.h"

/* Whether the call gets the kernels on wgmma. The others are on mma.sync, and have no producer. */
static inline bool kiln_fused_on_hopper(const kiln_call *call) { return call->target->arch == 90; }

static inline kiln_tape_layout kiln_fused_layout(const kiln_call *call) {
  return kiln_tape_layout_of(kiln_call_config(call), call->target->arch);
}

/* Why no fused kernel can serve the call, or NULL. */
const char *kiln_fused_declines(const kiln_call *call);

/* The ring's stages that fit beside `other_bytes` of shared memory, or 0 if they are too few. */
int kiln_fused_stages(const kiln_call *call, int other_bytes, int warpgroups);

/* The blocks for as many `tasks`, of which a cluster takes one at a time. */
int64_t kiln_fused_blocks(const kiln_call *call, int64_t tasks, int cluster);

/* Completes a spec that has its file, its entry, any cluster, the shared memory beside the ring, and its own
 * defines. */
void kiln_fused_complete(kiln_kernel_spec *spec, const kiln_piece *piece, int warpgroups);

token_rows kiln_fused_tokens(const kiln_piece *piece);

/* An SM's cycles for one tile's share of a layer, but for attention. */
double kiln_fused_cycles(const kiln_call *call);

#endif
