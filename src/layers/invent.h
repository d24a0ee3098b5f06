/* Models with made-up weights, for calls that are described by their sizes alone. */
#ifndef KILN_LAYERS_INVENT_H
#define KILN_LAYERS_INVENT_H

#include "layers/model.h"

/* A hollow model touches no device, and its tensors have no data. */
kiln_status kiln_model_invent(const kiln_config *config, kiln_dtype operand_dtype, int device, bool hollow,
                              kiln_model **model);

#endif
