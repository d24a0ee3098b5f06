#include "layers/pooling.h"

#include "base/file.h"
#include "base/integer.h"
#include "base/json.h"
#include "base/text.h"
#include "layers/model.h"
#include "ops/pool/pool.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_FILE_BYTES = 1 << 20 };

/* A config either sets one flag or gives one name. */
static const struct {
  const char *flag, *name;
} modes[] = {[KILN_POOL_MEAN] = {"pooling_mode_mean_tokens", "mean"},
             [KILN_POOL_MAX] = {"pooling_mode_max_tokens", "max"},
             [KILN_POOL_FIRST] = {"pooling_mode_cls_token", "cls"},
             [KILN_POOL_LAST] = {"pooling_mode_lasttoken", "lasttoken"}};

static const char *text_of(const json_t *value) { return json_is_string(value) ? json_string_value(value) : ""; }

static kiln_status read_mode(json_t *object, kiln_config *config) {
  const char *key = NULL;
  json_t *value = NULL;
  int count = 0;
  json_object_foreach(object, key, value) {
    if (strcmp(key, "include_prompt") == 0 && json_is_false(value))
      return KILN_FAIL(KILN_UNSUPPORTED, "include_prompt is false, which Kiln does not support");
    if (strncmp(key, "pooling_mode", strlen("pooling_mode")) != 0 || json_is_false(value) || json_is_null(value))
      continue;
    int mode = 0;
    while (mode < KILN_COUNT(modes) && strcmp(key, modes[mode].flag) != 0 &&
           strcmp(text_of(value), modes[mode].name) != 0)
      mode++;
    if (mode == KILN_COUNT(modes))
      return KILN_FAIL(KILN_UNSUPPORTED, "%.64s is %s, which Kiln does not support", key,
                       kiln_json_text_of(value).text);
    config->pooling = mode;
    count++;
  }
  return count == 1 ? KILN_OK
                    : KILN_FAIL(KILN_UNSUPPORTED, "%d pooling modes are set, but Kiln takes exactly one", count);
}

static kiln_status in_file(const char *file, kiln_status status) {
  return status == KILN_OK ? KILN_OK : KILN_FAIL(status, "%s: %s", file, kiln_last_error());
}

static kiln_status read_pooling(const char *path, const json_t *folder, kiln_config *config) {
  if (!*text_of(folder) || strpbrk(text_of(folder), "/\\") || strcmp(text_of(folder), "..") == 0)
    return KILN_FAIL(KILN_INVALID, "the pooling's path is %s, but must name a folder beside it",
                     kiln_json_text_of(folder).text);
  char *name = kiln_format("%s/config.json", text_of(folder));
  char *file = name ? kiln_model_file(path, name) : NULL;
  json_t *object = NULL;
  kiln_status status = file ? kiln_json_read(file, MAX_FILE_BYTES, &object) : KILN_NO_MEMORY();
  if (status == KILN_OK) status = in_file(name, read_mode(object, config));
  json_decref(object);
  free(file);
  free(name);
  return status;
}

static kiln_status read_modules(const char *path, const json_t *list, kiln_config *config) {
  static const char *const order[] = {".Transformer", ".Pooling", ".Normalize"};
  for (int i = 0; i < (int)json_array_size(list); i++) {
    const json_t *module = json_array_get(list, (size_t)i), *type = json_object_get(module, "type");
    const char *kind = strrchr(text_of(type), '.');
    if (i >= KILN_COUNT(order) || !kind || strcmp(kind, order[i]) != 0)
      return KILN_FAIL(KILN_UNSUPPORTED,
                       "module %d is %s, but Kiln takes only a Transformer, a Pooling and a Normalize, in that order",
                       i, kiln_json_text_of(type).text);
    if (i == 1) KILN_TRY(read_pooling(path, json_object_get(module, "path"), config));
    config->normalizes = i == 2;
  }
  return KILN_OK;
}

kiln_status kiln_pooling_read(const char *path, kiln_config *config) {
  char *file = kiln_model_file(path, "modules.json");
  if (!file) return KILN_NO_MEMORY();
  json_t *list = NULL;
  kiln_status status = kiln_file_exists(file) ? kiln_json_read_list(file, MAX_FILE_BYTES, &list) : KILN_OK;
  if (list) status = in_file(file, read_modules(path, list, config));
  json_decref(list);
  free(file);
  return status;
}
