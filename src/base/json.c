#include "base/json.h"

#include "base/file.h"
#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static kiln_status parse(const char *text, size_t size, const char *origin, json_type type, json_t **object) {
  size_t start = kiln_byte_order_mark(text, size);
  json_error_t error;
  *object = json_loadb(text + start, size - start, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &error);
  if (!*object) return KILN_FAIL(KILN_INVALID, "%s: line %d is not valid JSON: %s", origin, error.line, error.text);
  if (json_typeof(*object) == type) return KILN_OK;
  json_decref(*object);
  *object = NULL;
  return KILN_FAIL(KILN_INVALID, "%s: must hold a JSON %s", origin, type == JSON_ARRAY ? "list" : "object");
}

kiln_status kiln_json_parse(const char *text, size_t size, const char *origin, json_t **object) {
  return parse(text, size, origin, JSON_OBJECT, object);
}

static kiln_status read_file(const char *path, size_t limit, json_type type, json_t **object) {
  char *text = NULL;
  size_t size = 0;
  *object = NULL;
  KILN_TRY(kiln_file_read(path, limit, &text, &size));
  kiln_status status = parse(text, size, path, type, object);
  free(text);
  return status;
}

kiln_status kiln_json_read(const char *path, size_t limit, json_t **object) {
  return read_file(path, limit, JSON_OBJECT, object);
}

kiln_status kiln_json_read_list(const char *path, size_t limit, json_t **list) {
  return read_file(path, limit, JSON_ARRAY, list);
}

kiln_status kiln_json_check_version(const json_t *object, const char *origin, int version) {
  const json_t *found = json_object_get(object, "version");
  if (json_integer_value(found) == version) return KILN_OK;
  return KILN_FAIL(KILN_INVALID, "%s: its \"version\" is %s, and Kiln %s reads version %d", origin,
                   kiln_json_text_of(found).text, kiln_version(), version);
}

kiln_status kiln_json_write(const char *path, const json_t *object) {
  char *text = json_dumps(object, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
  kiln_status status =
      text ? kiln_file_write(path, (kiln_bytes[]){{text, strlen(text)}, {"\n", 1}}, 2) : KILN_NO_MEMORY();
  free(text);
  return status;
}

kiln_json_text kiln_json_text_of(const json_t *value) {
  static const char cut[] = "...";
  kiln_json_text result = {"missing"};
  char *whole = value ? json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII) : NULL;
  if (whole && snprintf(result.text, sizeof result.text, "%s", whole) >= (int)sizeof result.text)
    memcpy(result.text + sizeof result.text - sizeof cut, cut, sizeof cut);
  free(whole);
  return result;
}
