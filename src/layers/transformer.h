/* The Transformer stack as an operation. */
#ifndef KILN_LAYERS_TRANSFORMER_H
#define KILN_LAYERS_TRANSFORMER_H

#include "layers/model.h"
#include "operator/family.h"

extern const kiln_operation kiln_transformer_operation;

/* One plan, for the two kinds of device: a call of an operation for each step of each layer. */
extern const kiln_family kiln_transformer_cpu, kiln_transformer_steps;

#endif
