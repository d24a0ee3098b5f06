/* Building strings, and reading them. */
#ifndef KILN_BASE_TEXT_H
#define KILN_BASE_TEXT_H

#include "base/status.h"

#include <stdbool.h>

/* A growing string. Start it zeroed and free `data`. Running out of memory sets `failed`, so check once at the end. */
typedef struct {
  char *data;
  size_t length, capacity;
  bool failed;
} kiln_text;

void kiln_text_add(kiln_text *text, const char *format, ...) KILN_PRINTF(2);

static inline const char *kiln_text_get(const kiln_text *text) { return text->data ? text->data : ""; }

/* A new string for the caller to free, or NULL when memory runs out. */
char *kiln_format(const char *format, ...) KILN_PRINTF(1);

/* Finds `word` among `choices`, which end with NULL. Otherwise the message is "it takes one of:" and the choices. */
kiln_status kiln_parse_choice(const char *word, const char *const *choices, int32_t *index);

/* The bytes of the byte order mark that a text of `size` bytes starts with, or 0. */
size_t kiln_byte_order_mark(const char *text, size_t size);

#endif
