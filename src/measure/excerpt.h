/* Bringing a tensor's values to the host for comparing: all of a small one, and scattered pieces of a large one. */
#ifndef KILN_MEASURE_EXCERPT_H
#define KILN_MEASURE_EXCERPT_H

#include "base/tensor.h"

enum { KILN_EXCERPT_PIECES = 64 };

/* Boxes of one size. The first holds the tensor's first element, and the last its last. */
typedef struct {
  int rank, piece_count;
  int64_t extent[KILN_MAX_RANK];
  int64_t origin[KILN_EXCERPT_PIECES][KILN_MAX_RANK];
  int64_t count; /* of all their elements */
} kiln_excerpt;

/* Chooses about `limit` elements at most, in boxes that are compact in this tensor's memory. */
void kiln_excerpt_choose(kiln_excerpt *excerpt, const kiln_tensor *tensor, int64_t limit);

/* Reads them, after the work on the default stream, from any tensor of that shape. The caller frees *values. */
kiln_status kiln_excerpt_read(const kiln_excerpt *excerpt, const kiln_tensor *tensor, double **values);

/* Where the `index`th of them is in the tensor, such as "[3, 17]". */
kiln_shape_text kiln_excerpt_position(const kiln_excerpt *excerpt, int64_t index);

#endif
