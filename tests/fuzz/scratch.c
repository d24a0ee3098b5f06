#define _XOPEN_SOURCE 700
#include "fuzz/scratch.h"

#include "base/file.h"
#include "base/folder.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char folder[] = "/tmp/kiln-fuzz-XXXXXX";
kiln_context *context;
static const json_t *damage;

void promise(bool kept, const char *what) {
  if (kept) return;
  fprintf(stderr, "broken: %s (%s)\n", what, kiln_last_error());
  abort();
}

static kiln_status remove_tree(void *unused, const char *path, const char *name) {
  (void)name;
  if (kiln_folder_exists(path)) KILN_TRY(kiln_folder_visit(path, remove_tree, unused));
  return kiln_path_remove(path);
}

static void clean_up(void) {
  kiln_context_destroy(context);
  remove_tree(NULL, folder, "");
}

static void ignore(void *user, const char *message) { (void)user, (void)message; }

static void set_up(void) {
  kiln_set_warning_hook(ignore, NULL);
  promise(mkdtemp(folder) && !setenv("KILN_CACHE_DIR", folder, 1) && kiln_context_create(NULL, &context) == KILN_OK &&
              !atexit(clean_up),
          "setting up");
}

kiln_status start_afresh(const json_t *next_damage) {
  if (!context) set_up();
  damage = next_damage;
  return kiln_folder_visit(folder, remove_tree, NULL);
}

const char *path_of(const char *name) {
  static char path[sizeof folder + 64];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  return path;
}

void write_bytes(const char *path, const void *data, size_t size) {
  promise(kiln_file_write(path, &(kiln_bytes){data, size}, 1) == KILN_OK, "writing a file");
}

const char *write_json(const char *path, const json_t *value) {
  promise(json_dump_file(value, path, JSON_ENCODE_ANY) == 0, "writing a file");
  return path;
}

const char *write_lines(const char *path, const json_t *lines) {
  kiln_text text = {0};
  for (size_t i = 0; i < json_array_size(lines); i++) {
    const json_t *line = json_array_get(lines, i);
    char *json = json_is_string(line) ? NULL : json_dumps(line, JSON_COMPACT | JSON_ENCODE_ANY);
    kiln_text_add(&text, json ? "%s\n" : "%s", json ? json : json_string_value(line));
    free(json);
  }
  write_bytes(path, text.data, do_damage(text.data, text.length));
  free(text.data);
  return path;
}

size_t do_damage(char *data, size_t size) {
  for (size_t i = 0; i < json_array_size(damage) && size; i++) {
    size_t offset = (size_t)json_integer_value(json_array_get(json_array_get(damage, i), 0)) % size;
    json_int_t byte = json_integer_value(json_array_get(json_array_get(damage, i), 1));
    if (byte > 255)
      size = offset;
    else
      data[offset] = (char)byte;
  }
  return size;
}

bool is_damaged(void) { return damage != NULL; }

char *frame(size_t before, const json_t *json, size_t *size) {
  uint64_t length = json_dumpb(json, NULL, 0, JSON_COMPACT | JSON_ENCODE_ANY);
  *size = before + sizeof length + length + DATA_BYTES;
  char *data = calloc(*size, 1);
  promise(data, "memory");
  memcpy(data + before, &length, sizeof length);
  json_dumpb(json, data + before + sizeof length, length, JSON_COMPACT | JSON_ENCODE_ANY);
  return data;
}
