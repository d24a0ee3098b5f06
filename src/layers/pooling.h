/* How a sentence-transformers folder turns a sequence's states into one vector. */
#ifndef KILN_LAYERS_POOLING_H
#define KILN_LAYERS_POOLING_H

#include "layers/config.h"

/* Follows the modules.json that comes with the model at `path`, if there is one. */
kiln_status kiln_pooling_read(const char *path, kiln_config *config);

#endif
