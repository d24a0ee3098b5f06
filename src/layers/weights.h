/* Preparing weights: from the dtype and layout in which they came to those in which they run. */
#ifndef KILN_LAYERS_WEIGHTS_H
#define KILN_LAYERS_WEIGHTS_H

#include "base/map.h"
#include "layers/state.h"

enum { KILN_MAX_STACKED = 3 };

/* Float vectors or matrices of one shape, which together make one weight, each below the one before. */
typedef struct {
  const kiln_entry *parts[KILN_MAX_STACKED];
  int count;
  bool transposed;   /* the matrices are stored as [in, out] */
  bool may_overflow; /* a value too large for the dtype becomes infinite, and is no error */
  kiln_hash *digest; /* if not NULL, it takes in what is copied to a GPU */
} kiln_weight_source;

/* Makes a dense tensor on `device`. The caller frees its data, even after a failure. */
kiln_status kiln_weight_prepare(const kiln_weight_source *source, kiln_dtype dtype, int32_t device, void *stream,
                                kiln_tensor *weight);

#endif
