/* Reading tensors from safetensors files, for a program that builds its own model out of Kiln's operations. */
#ifndef KILN_CHECKPOINT_H
#define KILN_CHECKPOINT_H

#include "kiln/core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Keeps its files open. Threads may share one. */
typedef struct kiln_checkpoint kiln_checkpoint;

/* Opens one .safetensors file, or a folder that holds model.safetensors, or model.safetensors.index.json and its
 * shards. It checks the headers, and reads no tensor. */
KILN_API kiln_status kiln_checkpoint_open(const char *path, kiln_checkpoint **checkpoint);

/* Accepts NULL. */
KILN_API void kiln_checkpoint_close(kiln_checkpoint *checkpoint);

/* Gives a tensor's dtype and shape, with no data; or an absent tensor, if none has that name. */
KILN_API kiln_status kiln_checkpoint_find(const kiln_checkpoint *checkpoint, const char *name, kiln_tensor *tensor);

/* Fills `to`, a dense tensor of the same shape on any device, after the work that is queued on `stream`, and waits.
 * Floats are rounded to its dtype; any other dtype must be the same. */
KILN_API kiln_status kiln_checkpoint_read(const kiln_checkpoint *checkpoint, const char *name, const kiln_tensor *to,
                                          void *stream);

#ifdef __cplusplus
}
#endif
#endif
