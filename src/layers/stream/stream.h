/* The steps plan's own kernels, for a residual stream that is split or packed. */
#ifndef KILN_LAYERS_STREAM_STREAM_H
#define KILN_LAYERS_STREAM_STREAM_H

#include "layers/plan.h"

static inline bool kiln_stream_fits(int64_t width) { return width % 8 == 0 && width <= 8192; }

/* ---- A pre-norm stack's stream, kept as its latest norm's result and a remainder; see split.cu ---- */

typedef struct {
  kiln_tensor normed; /* dense, in float16 */
  void *standard, *remainders, *moments;
  const kiln_module *norm; /* that made them; NULL while the stream is still the piece's input */
} kiln_split_stream;

/* For each token. */
static inline int64_t kiln_split_bytes(int64_t width) { return 7 * width + 8; }

/* A stream in the piece's extra memory, from `offset` bytes for each token on, a multiple of 16. */
kiln_split_stream kiln_split_start(const kiln_piece *piece, int64_t offset);

/* Adds the change and takes the norm: into the stream, or if that is the `last`, into the piece's output. */
kiln_status kiln_split_add(const kiln_piece *piece, kiln_split_stream *stream, kiln_tensor change,
                           const kiln_module *norm, bool last);

/* ---- The ends of a packed stream; see move.cu. The norm may be NULL. ---- */

/* From the piece's input to its operand, and to its residual if it `keeps` one. */
kiln_status kiln_stream_gather(const kiln_piece *piece, const kiln_module *norm, bool keeps);

/* From the piece's residual, plus the change if that is present, to its output. */
kiln_status kiln_stream_scatter(const kiln_piece *piece, kiln_tensor change, const kiln_module *norm);

#endif
