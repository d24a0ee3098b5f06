/* A pre-norm stack's residual stream, kept as its latest norm's result and a remainder; see split.cu. */
#ifndef KILN_LAYERS_SPLIT_H
#define KILN_LAYERS_SPLIT_H

#include "layers/plan.h"

typedef struct {
  kiln_tensor normed, remainder; /* dense, in float16 */
  void *moments;
  const kiln_module *norm; /* that made them; NULL while the stream is still the piece's input */
} kiln_split_stream;

static inline bool kiln_split_fits(int64_t width) { return width % 8 == 0 && width <= 8192; }

/* For each token. */
static inline int64_t kiln_split_bytes(int64_t width) { return 4 * width + 8; }

/* A stream in the piece's extra memory, from `offset` bytes for each token on, a multiple of 16. */
kiln_split_stream kiln_split_start(const kiln_piece *piece, int64_t offset);

/* Adds the change and takes the norm: into the stream, or if that is the `last`, into the piece's output. */
kiln_status kiln_split_add(const kiln_piece *piece, kiln_split_stream *stream, kiln_tensor change,
                           const kiln_module *norm, bool last);

#endif
