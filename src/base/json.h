/* Reading and writing JSON, on top of Jansson. A byte order mark and CRLF are accepted; a repeated key is not. */
#ifndef KILN_BASE_JSON_H
#define KILN_BASE_JSON_H

#include "base/status.h"

#include <jansson.h>

/* Parses text that must be one object. `origin` names it in the message, beside the line. The caller passes *object to
 * json_decref(). */
kiln_status kiln_json_parse(const char *text, size_t size, const char *origin, json_t **object);

/* The same for a file of at most `limit` bytes. */
kiln_status kiln_json_read(const char *path, size_t limit, json_t **object);
kiln_status kiln_json_read_list(const char *path, size_t limit, json_t **list);

/* Refuses an object whose "version" is another. */
kiln_status kiln_json_check_version(const json_t *object, const char *origin, int version);

/* Indented, and as kiln_file_write() does. */
kiln_status kiln_json_write(const char *path, const json_t *object);

/* A value as JSON text for a message: in ASCII, and cut short if it is long. NULL reads as "missing". */
typedef struct {
  char text[96];
} kiln_json_text;
kiln_json_text kiln_json_text_of(const json_t *value);

#endif
