/* What each type of model calls its tensors. */
#ifndef KILN_LAYERS_NAMING_H
#define KILN_LAYERS_NAMING_H

#include "layers/model.h"
#include "layers/weights.h"

/* A module's name is followed by "weight" or "bias". */
typedef struct {
  const char *wrapper; /* may come before every name but those of `head` and `classifier` */
  const char *layers;  /* followed by a layer's number and a dot */
  const char *in_layer[KILN_LAYER_MODULES][KILN_MAX_STACKED];
  const char *final_norm, *tokens, *positions, *token_types, *embedding_norm, *head, *pooler, *classifier;
  const char *idle[5]; /* parts of the names of tensors that may be left unused, since no result depends on them */
  bool transposed;     /* a layer's matrices are [in, out] */
  bool optional_parts; /* the biases and the final norm may be left out */
} kiln_naming;

extern const kiln_naming kiln_namings[KILN_MODEL_TYPES];

#endif
