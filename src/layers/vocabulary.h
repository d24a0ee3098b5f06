/* The text of a model's tokens, from the byte-level vocab.json or tokenizer.json that comes with it. */
#ifndef KILN_LAYERS_VOCABULARY_H
#define KILN_LAYERS_VOCABULARY_H

#include "base/json.h"
#include "base/text.h"

/* *vocabulary is NULL if the model at `path` comes with neither file. The caller passes it to json_decref(). */
kiln_status kiln_vocabulary_read(const char *path, json_t **vocabulary);

/* Adds a token's text in quotes, with all that is not printable escaped; or nothing, if the token is not known. */
void kiln_vocabulary_quote(json_t *vocabulary, int64_t id, kiln_text *text);

#endif
