/* What every reader's input starts from: an empty folder, which is also the cache of a context. */
#ifndef KILN_TESTS_FUZZ_SCRATCH_H
#define KILN_TESTS_FUZZ_SCRATCH_H

#include "base/json.h"
#include "dispatch/dispatch.h"

enum { DATA_BYTES = 4096 };

extern char folder[];
extern kiln_context *context;

/* Empties the folder. `damage` is what do_damage() does until the next call. */
kiln_status start_afresh(const json_t *damage);

/* Aborts unless it is kept. */
void promise(bool kept, const char *what);

/* It lasts until the next call. */
const char *path_of(const char *name);

void write_bytes(const char *path, const void *data, size_t size);

/* These give the path. Lines are a list, in which a string stands for itself and any other value is a line of JSON. */
const char *write_json(const char *path, const json_t *value);
const char *write_lines(const char *path, const json_t *lines);

/* Gives the new size. */
size_t do_damage(char *data, size_t size);
bool is_damaged(void);

/* `before` bytes of zeros, the JSON's length, the JSON, and DATA_BYTES of zeros. The caller frees it. */
char *frame(size_t before, const json_t *json, size_t *size);

#endif
