#include "layers/state.h"

#include "operator/call.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define WEIGHTS_NAME "model.safetensors"
#define INDEX_NAME WEIGHTS_NAME ".index.json"

static int by_name(const void *a, const void *b) {
  return strcmp(((const kiln_entry *)a)->name, ((const kiln_entry *)b)->name);
}

kiln_entry *kiln_state_find(const kiln_state *state, const char *name) {
  return bsearch(&(kiln_entry){.name = name}, state->entries, (size_t)state->count, sizeof(kiln_entry), by_name);
}

static kiln_status sort_entries(kiln_state *state) {
  qsort(state->entries, (size_t)state->count, sizeof(kiln_entry), by_name);
  for (int64_t i = 1; i < state->count; i++)
    if (by_name(&state->entries[i - 1], &state->entries[i]) == 0)
      return KILN_FAIL(KILN_INVALID, "%s: holds %s twice", state->origin, state->entries[i].name);
  return KILN_OK;
}

/* ---- Files ---- */

/* Opens a file, unless it is open already. */
static kiln_status add_file(kiln_state *state, const char *path) {
  for (int i = 0; i < state->file_count; i++) {
    const char *opened = state->files[i].file.path;
    if (opened && strcmp(opened, path) == 0) return KILN_OK;
  }
  if (state->file_count == KILN_MAX_SHARDS)
    return KILN_FAIL(KILN_UNSUPPORTED, "%s: names more than %d shards", state->origin, KILN_MAX_SHARDS);
  return kiln_safetensors_open(path, &state->files[state->file_count++]);
}

static kiln_status add_shard(kiln_state *state, const char *folder, const json_t *shard) {
  const char *name = json_string_value(shard);
  if (!name || strchr(name, '/') || name[strspn(name, ".")] == '\0')
    return KILN_FAIL(KILN_INVALID, "%s: the shard %s is not the name of a file in this folder", state->origin,
                     kiln_json_text_of(shard).text);
  char *path = kiln_format("%s/%s", folder, name);
  kiln_status status = path ? add_file(state, path) : KILN_NO_MEMORY();
  free(path);
  return status;
}

/* The index only says which files to open: their own headers say what they hold. */
static kiln_status add_shards(kiln_state *state, const char *folder) {
  json_t *index = NULL;
  KILN_TRY(kiln_json_read(state->origin, KILN_MAX_HEADER_BYTES, &index));
  json_t *map = json_object_get(index, "weight_map");
  kiln_status status =
      json_object_size(map) ? KILN_OK : KILN_FAIL(KILN_INVALID, "%s: has no weight_map", state->origin);
  for (void *at = json_object_iter(map); at && status == KILN_OK; at = json_object_iter_next(map, at))
    status = add_shard(state, folder, json_object_iter_value(at));
  json_decref(index);
  return status;
}

static kiln_status add_folder(kiln_state *state, const char *folder) {
  state->origin = kiln_format("%s/" WEIGHTS_NAME, folder);
  if (!state->origin) return KILN_NO_MEMORY();
  if (kiln_file_exists(state->origin)) return add_file(state, state->origin);

  free(state->origin);
  state->origin = kiln_format("%s/" INDEX_NAME, folder);
  if (!state->origin) return KILN_NO_MEMORY();
  if (kiln_file_exists(state->origin)) return add_shards(state, folder);
  return KILN_FAIL(KILN_IO_ERROR, "%s: holds neither " WEIGHTS_NAME " nor " INDEX_NAME, folder);
}

kiln_status kiln_state_open(const char *path, kiln_state *state) {
  state->files = calloc(KILN_MAX_SHARDS, sizeof(kiln_safetensors));
  if (!state->files) return KILN_NO_MEMORY();
  if (kiln_folder_exists(path)) {
    KILN_TRY(add_folder(state, path));
  } else {
    state->origin = kiln_format("%s", path);
    KILN_TRY(state->origin ? add_file(state, path) : KILN_NO_MEMORY());
  }

  size_t count = 0;
  for (int i = 0; i < state->file_count; i++) count += (size_t)state->files[i].count;
  state->entries = calloc(count + 1, sizeof(kiln_entry));
  if (!state->entries) return KILN_NO_MEMORY();
  for (int i = 0; i < state->file_count; i++)
    for (int64_t j = 0; j < state->files[i].count; j++) state->entries[state->count++] = state->files[i].entries[j];
  return sort_entries(state);
}

/* ---- Memory ---- */

kiln_status kiln_borrowed_check(const kiln_tensor *tensor, const char *name, unsigned dtypes, const char *origin) {
  struct one_input {
    kiln_header header;
    kiln_tensor tensor;
  } args;
  const kiln_dimension dimensions[] = {[1] = {.name = "elements"}};
  const kiln_field field = {.name = name,
                            .offset = offsetof(struct one_input, tensor),
                            .type = KILN_FIELD_INPUT,
                            .first = KILN_FIRST_MANY,
                            .shape = {1},
                            .dtypes = dtypes};
  const kiln_operation operation = {.name = origin,
                                    .args_size = sizeof args,
                                    .dimensions = dimensions,
                                    .dimension_count = 2,
                                    .fields = &field,
                                    .field_count = 1};
  kiln_operation_init(&operation, &args.header, sizeof args);
  args.tensor = *tensor;
  kiln_call call;
  KILN_TRY(kiln_call_bind(&call, &operation, &args.header, NULL, NULL));
  return kiln_call_check_memory(&call);
}

kiln_status kiln_state_borrow(const char *const *names, const kiln_tensor *tensors, int64_t count, kiln_state *state) {
  if (!names || !tensors || count < 1) return KILN_FAIL(KILN_INVALID, "state dict: holds no tensors");
  state->origin = kiln_format("state dict");
  state->entries = calloc((size_t)count, sizeof(kiln_entry));
  if (!state->origin || !state->entries) return KILN_NO_MEMORY();
  for (int64_t i = 0; i < count; i++) {
    if (!names[i]) return KILN_FAIL(KILN_INVALID, "state dict: tensor %" PRId64 " has no name", i);
    KILN_TRY(kiln_borrowed_check(&tensors[i], names[i], ~0U, state->origin));
    state->entries[state->count++] = (kiln_entry){.name = names[i],
                                                  .origin = state->origin,
                                                  .dtype_name = kiln_dtype_name(tensors[i].dtype),
                                                  .tensor = tensors[i]};
  }
  return sort_entries(state);
}

void kiln_state_close(kiln_state *state) {
  for (int i = 0; i < state->file_count; i++) kiln_safetensors_close(&state->files[i]);
  free(state->files);
  free(state->entries);
  free(state->origin);
}

/* ---- Reading data ---- */

static kiln_status read_from_file(const kiln_entry *entry, kiln_fetched *fetched) {
  fetched->tensor.data = fetched->memory = malloc(entry->bytes);
  if (!fetched->memory) return KILN_NO_MEMORY();
  return kiln_file_read_at(entry->file, entry->offset, fetched->memory, entry->bytes);
}

/* Copies the gaps between the elements too, so that the strides still hold. */
static kiln_status read_from_gpu(const kiln_tensor *tensor, void *stream, kiln_fetched *fetched) {
  uintptr_t first = 0, end = 0;
  kiln_tensor_span(tensor, &first, &end);
  size_t before = (uintptr_t)tensor->data - first;
  fetched->memory = malloc(end - first);
  if (!fetched->memory) return KILN_NO_MEMORY();
  fetched->tensor.data = (char *)fetched->memory + before;
  return kiln_copy(fetched->memory, KILN_CPU, (char *)tensor->data - before, tensor->device, end - first, stream);
}

kiln_status kiln_entry_fetch(const kiln_entry *entry, void *stream, kiln_fetched *fetched) {
  *fetched = (kiln_fetched){.tensor = entry->tensor};
  fetched->tensor.device = KILN_CPU;
  if (kiln_tensor_elements(&entry->tensor) == 0) return KILN_OK;
  kiln_status status = KILN_OK;
  if (entry->file) status = read_from_file(entry, fetched);
  if (entry->tensor.device != KILN_CPU) status = read_from_gpu(&entry->tensor, stream, fetched);
  if (status != KILN_OK) {
    free(fetched->memory);
    *fetched = (kiln_fetched){0};
  }
  return status;
}
