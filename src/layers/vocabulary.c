#include "layers/vocabulary.h"

#include "base/file.h"
#include "layers/model.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_VOCABULARY_BYTES = 64 << 20, MAX_TOKEN_BYTES = 512 };

static kiln_status read_if_there(const char *path, const char *name, json_t **object) {
  char *file = kiln_model_file(path, name);
  if (!file) return KILN_NO_MEMORY();
  kiln_status status = kiln_file_exists(file) ? kiln_json_read(file, MAX_VOCABULARY_BYTES, object) : KILN_OK;
  free(file);
  return status;
}

kiln_status kiln_vocabulary_read(const char *path, json_t **vocabulary) {
  json_t *tokenizer = *vocabulary = NULL;
  KILN_TRY(read_if_there(path, "vocab.json", vocabulary));
  if (*vocabulary) return KILN_OK;
  KILN_TRY(read_if_there(path, "tokenizer.json", &tokenizer));
  *vocabulary = json_incref(json_object_get(json_object_get(tokenizer, "model"), "vocab"));
  json_decref(tokenizer);
  return KILN_OK;
}

/* In a vocabulary, a byte that is visible in Latin-1 stands for itself, and the others are numbered on from U+0100. */
static unsigned char byte_of(int code_point) {
  int next = 0x100;
  for (int byte = 0; byte < 0x100; byte++) {
    bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    if ((visible ? byte : next++) == code_point) return (unsigned char)byte;
  }
  return '?';
}

/* `token` is valid UTF-8, since it has been through the JSON parser. */
static size_t decode(const unsigned char *token, unsigned char bytes[MAX_TOKEN_BYTES]) {
  size_t count = 0;
  while (*token && count < MAX_TOKEN_BYTES) {
    int code_point = *token < 0x80 ? *token : *token & (*token < 0xE0 ? 0x1F : 0x0F);
    for (token++; (*token & 0xC0) == 0x80; token++) code_point = code_point << 6 | (*token & 0x3F);
    bytes[count++] = byte_of(code_point);
  }
  return count;
}

static void quote(const unsigned char *bytes, size_t count, kiln_text *text) {
  json_t *characters = json_stringn((const char *)bytes, count); /* NULL for a token that is part of a character */
  kiln_text_add(text, "\"");
  for (size_t i = 0; i < count; i++) {
    if (bytes[i] == '\n')
      kiln_text_add(text, "\\n");
    else if (bytes[i] < ' ' || bytes[i] == 0x7F || (bytes[i] > 0x7F && !characters))
      kiln_text_add(text, "\\x%02x", bytes[i]);
    else
      kiln_text_add(text, "%s%c", strchr("\"\\", bytes[i]) ? "\\" : "", bytes[i]);
  }
  kiln_text_add(text, "\"");
  json_decref(characters);
}

void kiln_vocabulary_quote(json_t *vocabulary, int64_t id, kiln_text *text) {
  const char *token = NULL;
  const json_t *number = NULL;
  json_object_foreach(vocabulary, token, number) {
    if (!json_is_integer(number) || json_integer_value(number) != id) continue;
    unsigned char bytes[MAX_TOKEN_BYTES] = {0};
    quote(bytes, decode((const unsigned char *)token, bytes), text);
    return;
  }
}
