/* A model's tape: its layers' weights again, in the order and layout in which the fused kernels stream them.
 *
 * A layer's tiles are its keys', values' and queries', its output projection's, and then its feed-forward network's,
 * where each expanding tile comes two chunks before its contracting one. params.cuh has the order of the vectors. */
#ifndef KILN_LAYERS_FUSED_TAPE_H
#define KILN_LAYERS_FUSED_TAPE_H

#include "layers/model.h"

enum { KILN_MAX_TAPE_WIDTH = 256, KILN_MAX_TAPE_FFN_WIDTH = 4096 };

typedef struct {
  int width, chunk;
  int ffn_width; /* in whole chunks, of which the rest is 0 */
  int tile_bytes, opening_tiles, closing_tiles, opening_floats, closing_floats;
} kiln_tape_layout;

/* Whether a model of these sizes can have a tape. */
bool kiln_tape_fits(const kiln_config *config);

/* Only Hopper has room for the wider chunks. */
kiln_tape_layout kiln_tape_layout_of(const kiln_config *config, int arch);

/* Gives the model a tape, made from its modules, if a fused plan could run it. */
kiln_status kiln_tape_record(kiln_model *model, void *stream);

#endif
