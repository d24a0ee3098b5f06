/* Packing: a piece's valid tokens are moved to the front, so that its layers can skip the rest. */
#ifndef KILN_LAYERS_PACK_H
#define KILN_LAYERS_PACK_H

#include "layers/plan.h"

/* Why the call cannot be packed, or NULL. */
const char *kiln_pack_declines(const kiln_call *call);

/* The tokens that a cost model should count. The host cannot see a mask, so a fifth of them count as padding, as they
 * do when plans are measured. */
double kiln_pack_expected_share(bool packs);
double kiln_pack_expected_tokens(const kiln_call *call, bool packs);

/* Room for the lists of a piece up to this size. */
kiln_tensor kiln_pack_scratch(kiln_job *job, int64_t sequences, int64_t length);

/* Lists the valid tokens on the device, and gives the piece those lists in place of its mask. It moves no token. */
kiln_status kiln_pack(kiln_piece *piece, kiln_tensor scratch);

#endif
