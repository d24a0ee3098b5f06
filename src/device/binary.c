#include "device/binary.h"

#include "base/file.h"
#include "base/folder.h"
#include "base/text.h"
#include "device/driver.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_FILE_SIZE = 64 << 20 };

/* A file is this, the machine code, and the compiler's log. */
typedef struct {
  char format[8];
  kiln_hash key, code_checksum, log_checksum;
  uint64_t code_size;
} file_header;

static file_header header_for(kiln_hash key, const kiln_nvrtc_output *output) {
  return (file_header){.format = "kilnbin1",
                       .key = key,
                       .code_checksum = kiln_hash_bytes(output->code, output->size),
                       .log_checksum = kiln_hash_bytes(output->log, strlen(output->log)),
                       .code_size = output->size};
}

/* A file's name is this, and then the compiler's version. */
typedef struct {
  char text[40];
} name_prefix;

static name_prefix prefix_for(kiln_hash key) {
  name_prefix prefix;
  snprintf(prefix.text, sizeof prefix.text, "%016" PRIx64 "%016" PRIx64 "-", key.high, key.low);
  return prefix;
}

static char *path_for(const char *folder, kiln_hash key, kiln_nvrtc_info compiler) {
  return kiln_format("%s/%s%d.%d.bin", folder, prefix_for(key).text, compiler.major, compiler.minor);
}

/* On success, the file's buffer becomes the output's code. */
static bool unpack(char *file, size_t size, kiln_hash key, kiln_nvrtc_output *output) {
  file_header header;
  if (size < sizeof header) return false;
  memcpy(&header, file, sizeof header);
  if (header.code_size > size - sizeof header) return false;

  kiln_nvrtc_output stored = {file + sizeof header, file + sizeof header + header.code_size, header.code_size};
  file_header expected = header_for(key, &stored);
  char *log = memcmp(&header, &expected, sizeof header) == 0 ? kiln_format("%s", stored.log) : NULL;
  if (log) *output = (kiln_nvrtc_output){memmove(file, stored.code, stored.size), log, stored.size};
  return log != NULL;
}

bool kiln_binary_read(const char *folder, kiln_hash key, kiln_nvrtc_info compiler, kiln_nvrtc_output *output) {
  char *path = path_for(folder, key, compiler), *file = NULL;
  size_t size;
  bool found = path && kiln_file_read(path, MAX_FILE_SIZE, &file, &size) == KILN_OK && unpack(file, size, key, output);
  if (!found) free(file);
  free(path);
  return found;
}

typedef struct {
  const char *folder;
  kiln_hash key;
  name_prefix prefix;
  kiln_nvrtc_output *output;
} search;

/* Names come in order of version, so each entry that is whole replaces the one before. */
static kiln_status consider(void *data, const char *path, const char *name) {
  (void)path;
  const search *s = data;
  if (strncmp(name, s->prefix.text, strlen(s->prefix.text)) != 0) return KILN_OK;
  char *dot = NULL;
  kiln_nvrtc_info compiler = {.major = (int)strtol(name + strlen(s->prefix.text), &dot, 10)};
  if (*dot != '.' || (kiln_driver_open() == KILN_OK && compiler.major > kiln_driver.version / 1000)) return KILN_OK;
  compiler.minor = (int)strtol(dot + 1, NULL, 10);
  kiln_nvrtc_output found;
  if (!kiln_binary_read(s->folder, s->key, compiler, &found)) return KILN_OK;
  free(s->output->code);
  free(s->output->log);
  *s->output = found;
  return KILN_OK;
}

bool kiln_binary_read_any(const char *folder, kiln_hash key, kiln_nvrtc_output *output) {
  search s = {folder, key, prefix_for(key), output};
  *output = (kiln_nvrtc_output){0};
  kiln_folder_visit(folder, consider, &s);
  return output->code != NULL;
}

kiln_status kiln_binary_write(const char *folder, kiln_hash key, kiln_nvrtc_info compiler,
                              const kiln_nvrtc_output *output) {
  KILN_TRY(kiln_folder_create(folder));
  char *path = path_for(folder, key, compiler);
  if (!path) return KILN_NO_MEMORY();
  file_header header = header_for(key, output);
  kiln_bytes parts[] = {{&header, sizeof header}, {output->code, output->size}, {output->log, strlen(output->log)}};
  kiln_status status = kiln_file_write(path, parts, 3);
  free(path);
  return status;
}
