/* What the launchers of the two fused kernels share. */
#ifndef KILN_LAYERS_FUSED_LAUNCH_H
#define KILN_LAYERS_FUSED_LAUNCH_H

#include "layers/fused/params.cuh"
#include "layers/fused/tape.h"
#include "layers/plan.h"

enum { FUSED_FEWEST_STAGES = 3, FUSED_BARRIER_BYTES = 512 };

/* Why no fused kernel can serve the call, or NULL. */
const char *kiln_fused_declines(const kiln_call *call);

/* The ring's stages that fit beside `other_bytes` of shared memory. */
int kiln_fused_stages(const kiln_call *call, int other_bytes);

/* Completes a spec that has its file, its entry, any cluster, the shared memory beside the ring, and its own
 * defines. */
void kiln_fused_complete(kiln_kernel_spec *spec, const kiln_piece *piece, int warpgroups);

token_rows kiln_fused_tokens(const kiln_piece *piece);

/* An SM's cycles for one tile's share of a layer, but for attention: on the tensor cores, and on other arithmetic. */
double kiln_fused_product_cycles(const kiln_config *config);
double kiln_fused_other_cycles(const kiln_config *config);

#endif
