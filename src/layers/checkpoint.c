/* kiln/checkpoint.h: a state in files, for the caller to read. */
#include "kiln/checkpoint.h"

#include "layers/state.h"

#include <stdlib.h>
#include <string.h>

struct kiln_checkpoint {
  kiln_state state;
};

kiln_status kiln_checkpoint_open(const char *path, kiln_checkpoint **checkpoint) {
  if (!path || !checkpoint) return KILN_FAIL(KILN_INVALID, "checkpoint: the path or the result is NULL");
  *checkpoint = calloc(1, sizeof **checkpoint);
  if (!*checkpoint) return KILN_NO_MEMORY();
  kiln_status status = kiln_state_open(path, &(*checkpoint)->state);
  if (status != KILN_OK) {
    kiln_checkpoint_close(*checkpoint);
    *checkpoint = NULL;
  }
  return status;
}

void kiln_checkpoint_close(kiln_checkpoint *checkpoint) {
  if (checkpoint) kiln_state_close(&checkpoint->state);
  free(checkpoint);
}

kiln_status kiln_checkpoint_find(const kiln_checkpoint *checkpoint, const char *name, kiln_tensor *tensor) {
  if (!checkpoint || !name || !tensor) return KILN_FAIL(KILN_INVALID, "checkpoint: an argument is NULL");
  const kiln_entry *entry = kiln_state_find(&checkpoint->state, name);
  *tensor = entry ? entry->tensor : (kiln_tensor){0};
  if (!entry || kiln_tensor_present(tensor)) return KILN_OK;
  return KILN_FAIL(KILN_UNSUPPORTED, "%s: %s is %s, a dtype that Kiln lacks", entry->origin, name, entry->dtype_name);
}

static kiln_status check_destination(const kiln_entry *entry, const kiln_tensor *to) {
  const kiln_tensor *from = &entry->tensor;
  bool rounds = kiln_dtype_in(from->dtype, KILN_FLOATS);
  KILN_TRY(kiln_borrowed_check(to, entry->name, rounds ? KILN_FLOATS : KILN_DTYPE_BIT(from->dtype), "checkpoint"));
  if (to->rank != from->rank || memcmp(to->shape, from->shape, from->rank * sizeof *to->shape) != 0)
    return KILN_FAIL(KILN_INVALID, "%s: %s is %s, not %s", entry->origin, entry->name,
                     kiln_tensor_shape_text(from).text, kiln_tensor_shape_text(to).text);
  if (kiln_tensor_dense(to)) return KILN_OK;
  return KILN_FAIL(KILN_INVALID, "checkpoint: %s must be read into a dense tensor", entry->name);
}

static kiln_status round_to(kiln_dtype dtype, kiln_fetched *fetched) {
  kiln_tensor rounded = fetched->tensor;
  rounded.dtype = dtype;
  rounded.data = malloc(kiln_tensor_bytes(&rounded));
  if (!rounded.data) return KILN_NO_MEMORY();
  for (int64_t i = 0, count = kiln_tensor_elements(&rounded); i < count; i++)
    kiln_tensor_set(&rounded, i, kiln_tensor_get(&fetched->tensor, i));
  free(fetched->memory);
  *fetched = (kiln_fetched){rounded, rounded.data};
  return KILN_OK;
}

kiln_status kiln_checkpoint_read(const kiln_checkpoint *checkpoint, const char *name, const kiln_tensor *to,
                                 void *stream) {
  kiln_tensor stored;
  KILN_TRY(kiln_checkpoint_find(checkpoint, name, to ? &stored : NULL));
  const kiln_entry *entry = kiln_state_find(&checkpoint->state, name);
  if (!entry) return KILN_FAIL(KILN_INVALID, "%s: holds no %s", checkpoint->state.origin, name);
  KILN_TRY(check_destination(entry, to));
  if (entry->bytes == 0) return KILN_OK;

  kiln_fetched fetched;
  KILN_TRY(kiln_entry_fetch(entry, stream, &fetched));
  kiln_status status = to->dtype == stored.dtype ? KILN_OK : round_to((kiln_dtype)to->dtype, &fetched);
  if (status == KILN_OK)
    status = kiln_copy(to->data, to->device, fetched.memory, KILN_CPU, kiln_tensor_bytes(to), stream);
  free(fetched.memory);
  return status;
}
