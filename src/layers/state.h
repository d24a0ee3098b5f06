/* A state: tensors by name, in safetensors files or in the caller's memory. Opening one reads no tensor's data. */
#ifndef KILN_LAYERS_STATE_H
#define KILN_LAYERS_STATE_H

#include "layers/safetensors.h"

enum { KILN_MAX_SHARDS = 512 };

/* Start it zeroed, and close it whether or not opening succeeds. */
typedef struct {
  char *origin;        /* what a message calls the whole */
  kiln_entry *entries; /* sorted by name */
  int64_t count;
  kiln_safetensors *files;
  int file_count;
} kiln_state;

/* Opens one file, or the model.safetensors or the shards in a folder. */
kiln_status kiln_state_open(const char *path, kiln_state *state);

/* Checks a caller's tensor as an operation's input is checked. Messages start with `origin`. */
kiln_status kiln_borrowed_check(const kiln_tensor *tensor, const char *name, unsigned dtypes, const char *origin);

/* Borrows the names and the tensors' memory. */
kiln_status kiln_state_borrow(const char *const *names, const kiln_tensor *tensors, int64_t count, kiln_state *state);

void kiln_state_close(kiln_state *state);

/* NULL when there is none of that name. */
kiln_entry *kiln_state_find(const kiln_state *state, const char *name);

/* A tensor on the CPU, and the memory to free after using it, which is NULL if it was there already. */
typedef struct {
  kiln_tensor tensor;
  void *memory;
} kiln_fetched;

/* A tensor on a GPU is read after the work queued on `stream`. */
kiln_status kiln_entry_fetch(const kiln_entry *entry, void *stream, kiln_fetched *fetched);

#endif
