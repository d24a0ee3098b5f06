#include "base/text.h"

#include "base/notation.h"

#include <stdlib.h>
#include <string.h>

static void add_list(kiln_text *text, const char *format, va_list values) {
  va_list again;
  va_copy(again, values);
  int length = kiln_print_list(NULL, 0, format, again);
  va_end(again);
  text->failed |= length < 0;
  if (text->failed) return;

  size_t needed = text->length + (size_t)length + 1;
  if (needed > text->capacity) {
    char *data = realloc(text->data, 2 * needed);
    text->failed = !data;
    if (!data) return;
    text->data = data;
    text->capacity = 2 * needed;
  }
  text->length += (size_t)kiln_print_list(text->data + text->length, (size_t)length + 1, format, values);
}

void kiln_text_add(kiln_text *text, const char *format, ...) {
  va_list values;
  va_start(values, format);
  add_list(text, format, values);
  va_end(values);
}

char *kiln_format(const char *format, ...) {
  kiln_text text = {0};
  va_list values;
  va_start(values, format);
  add_list(&text, format, values);
  va_end(values);
  return text.data;
}

kiln_status kiln_parse_choice(const char *word, const char *const *choices, int32_t *index) {
  for (*index = 0; choices[*index]; ++*index)
    if (strcmp(word, choices[*index]) == 0) return KILN_OK;
  kiln_set_error("it takes one of:");
  for (; *choices; choices++) kiln_set_error("%s %s", kiln_last_error(), *choices);
  return KILN_INVALID;
}

size_t kiln_byte_order_mark(const char *text, size_t size) {
  static const char mark[] = "\xEF\xBB\xBF";
  return size >= strlen(mark) && memcmp(text, mark, strlen(mark)) == 0 ? strlen(mark) : 0;
}
