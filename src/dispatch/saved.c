/* Artifacts in files.
 *
 * A file names its operator and that one's children, and holds machine code under the hashes of what it was compiled
 * from. Opening it discovers the kernels afresh, so code is used only for the very source and options that made it. */
#include "base/file.h"
#include "dispatch/dispatch.h"

#include <stdlib.h>
#include <string.h>

enum { FORMAT_VERSION = 1, MAX_FILE_BYTES = 256 << 20 };

/* A file is this, a JSON object, and then each kernel as an entry and its code. */
typedef struct {
  char format[8];
  kiln_hash checksum; /* of all that follows it */
  uint64_t json_size;
} file_header;

typedef struct {
  kiln_hash key;
  uint64_t size;
} kernel_entry;

static const char format[8] = "kilnart";

static kiln_hash checksum_of(const char *file, size_t size) {
  return kiln_hash_bytes(file + offsetof(file_header, json_size), size - offsetof(file_header, json_size));
}

/* ---- Saving ---- */

static char *append(char *to, const void *data, size_t size) { return (char *)memcpy(to, data, size) + size; }

static kiln_status write_file(const kiln_artifact *artifact, const char *json, const char *path) {
  file_header header = {.json_size = strlen(json)};
  size_t size = sizeof header + header.json_size;
  for (int i = 0; i < artifact->kernel_count; i++)
    size += sizeof(kernel_entry) + kiln_kernel_code(artifact->kernels[i].kernel).size;
  char *file = malloc(size);
  if (!file) return KILN_NO_MEMORY();
  memcpy(header.format, format, sizeof format);
  char *at = append(append(file, &header, sizeof header), json, header.json_size);
  for (int i = 0; i < artifact->kernel_count; i++) {
    kiln_code code = kiln_kernel_code(artifact->kernels[i].kernel);
    at = append(append(at, &(kernel_entry){code.key, code.size}, sizeof(kernel_entry)), code.data, code.size);
  }
  header.checksum = checksum_of(file, size);
  memcpy(file, &header, sizeof header);
  kiln_status status = kiln_file_write(path, &(kiln_bytes){file, size}, 1);
  free(file);
  return status;
}

kiln_status kiln_artifact_save(const kiln_artifact *artifact, const char *path) {
  if (!artifact || !path) return KILN_FAIL(KILN_INVALID, "kiln_artifact_save: an argument is NULL");
  json_t *children = json_array();
  for (int i = 0; i < artifact->child_count; i++)
    json_array_append_new(children, kiln_operator_identity(artifact->children[i].op));
  json_t *object = json_pack("{si ss si so so}", "version", FORMAT_VERSION, "kiln", kiln_version(), "arch",
                             artifact->arch, "operator", kiln_operator_identity(artifact->op), "children", children);
  char *json = json_dumps(object, JSON_COMPACT);
  kiln_status status = json ? write_file(artifact, json, path) : KILN_NO_MEMORY();
  json_decref(object);
  free(json);
  return status;
}

/* ---- Opening ---- */

typedef struct {
  kiln_context *context;
  char *file;
  size_t size, kernels_at;
  json_t *json;
  size_t children_given;
} saved_file;

static kiln_status read_file(saved_file *saved, const char *path) {
  file_header header = {0};
  KILN_TRY(kiln_file_read(path, MAX_FILE_BYTES, &saved->file, &saved->size));
  if (saved->size >= sizeof header) memcpy(&header, saved->file, sizeof header);
  if (memcmp(header.format, format, sizeof format) != 0) return KILN_FAIL(KILN_INVALID, "%s: it is no artifact", path);
  if (!kiln_hash_equal(header.checksum, checksum_of(saved->file, saved->size)) ||
      header.json_size > saved->size - sizeof header)
    return KILN_FAIL(KILN_INVALID, "%s: the artifact is damaged: its checksum is wrong", path);
  saved->kernels_at = sizeof header + header.json_size;
  KILN_TRY(kiln_json_parse(saved->file + sizeof header, header.json_size, path, &saved->json));
  return kiln_json_check_version(saved->json, path, FORMAT_VERSION);
}

/* Of any revision. NULL if the context has none. */
static const kiln_operator *find_operator(const kiln_context *context, const json_t *identity) {
  for (int i = 0; i < context->operator_count; i++)
    if (kiln_operator_is(context->operators[i].op, identity)) return &context->operators[i].op;
  return NULL;
}

/* The children that were saved, in their order, as far as they fit. */
static kiln_status replay_child(void *data, const kiln_call *call, kiln_operator *op) {
  saved_file *saved = data;
  const json_t *identity = json_array_get(json_object_get(saved->json, "children"), saved->children_given++);
  const kiln_operator *found = find_operator(saved->context, identity);
  kiln_choice choice = {0};
  if (found && found->family->operation == call->operation && !kiln_operator_declines(*found, call))
    choice.op = *found;
  else
    KILN_TRY(kiln_choose(&(kiln_chooser){saved->context, .mode = KILN_TUNE_STATIC}, call, &choice));
  *op = choice.op;
  return KILN_OK;
}

static kiln_status adopt_kernels(const saved_file *saved, kiln_artifact *artifact) {
  kernel_entry entry;
  for (size_t at = saved->kernels_at; saved->size - at >= sizeof entry; at += entry.size) {
    memcpy(&entry, saved->file + at, sizeof entry);
    at += sizeof entry;
    if (entry.size == 0 || entry.size > saved->size - at) return KILN_FAIL(KILN_INVALID, "a kernel is cut short");
    for (int i = 0; i < artifact->kernel_count; i++) {
      kiln_bound_kernel *bound = &artifact->kernels[i];
      kiln_code code = {entry.key, saved->file + at, entry.size};
      if (!bound->kernel)
        KILN_TRY(kiln_kernel_adopt(saved->context->kernels, &bound->spec, artifact->arch, code, &bound->kernel));
    }
  }
  return KILN_OK;
}

static kiln_status restore(saved_file *saved, const kiln_call *call, kiln_artifact **artifact) {
  const json_t *identity = json_object_get(saved->json, "operator");
  const kiln_operator *op = find_operator(saved->context, identity);
  int arch = (int)json_integer_value(json_object_get(saved->json, "arch"));
  if (!op) return KILN_FAIL(KILN_STALE, "there is no operator %s", kiln_json_text_of(identity).text);
  if (op->family->operation != call->operation)
    return KILN_FAIL(KILN_STALE, "it is for %s, not %s", op->family->operation->name, call->operation->name);
  if (arch != call->target->arch)
    return KILN_FAIL(KILN_STALE, "it is for %s, and the tensors are on %s", kiln_arch_name(arch).text,
                     kiln_arch_name(call->target->arch).text);
  KILN_TRY(kiln_artifact_create(*op, call, (kiln_resolver){replay_child, saved}, artifact));
  (*artifact)->listing = op;
  KILN_TRY(adopt_kernels(saved, *artifact));
  kiln_status status = kiln_make_ready(saved->context, artifact, call->device);
  if (status != KILN_COMPILE_ERROR) return status;
  return KILN_FAIL(KILN_STALE, "it was made for other arguments or from other sources, and cannot be rebuilt: %s",
                   kiln_last_error());
}

kiln_status kiln_artifact_open(kiln_context *context, const char *path, const kiln_header *args,
                               const kiln_options *options, kiln_artifact **artifact) {
  if (!path || !artifact) return KILN_FAIL(KILN_INVALID, "kiln_artifact_open: an argument is NULL");
  *artifact = NULL;
  kiln_call call;
  KILN_TRY(kiln_context_bind(context, args, options, NULL, &call));
  saved_file saved = {.context = context};
  kiln_status status = read_file(&saved, path);
  if (status == KILN_OK && (status = restore(&saved, &call, artifact)) != KILN_OK) {
    kiln_set_error("%s: %s", path, kiln_last_error());
    kiln_artifact_destroy(*artifact);
    *artifact = NULL;
  }
  json_decref(saved.json);
  free(saved.file);
  return status;
}
