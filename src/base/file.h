/* Files and folders. Every failure's message names the path. */
#ifndef KILN_BASE_FILE_H
#define KILN_BASE_FILE_H

#include "base/status.h"

#include <stdbool.h>

typedef struct {
  const void *data;
  size_t size;
} kiln_bytes;

/* KILN_IO_ERROR, with the message "PATH: cannot ACTION: " and what errno says. */
kiln_status kiln_file_failure(const char *path, const char *action);

bool kiln_file_exists(const char *path);
bool kiln_folder_exists(const char *path);

/* Creates a folder and any missing parents. */
kiln_status kiln_folder_create(const char *path);

/* A regular file that is open for reading. */
typedef struct {
  char *path;
  int descriptor;
  uint64_t size;
} kiln_file;

kiln_status kiln_file_open(const char *path, kiln_file *file);
kiln_status kiln_file_read_at(const kiln_file *file, uint64_t offset, void *to, size_t bytes);
void kiln_file_close(kiln_file *file); /* accepts a zeroed one */

/* Reads a whole file of at most `limit` bytes, and adds a NUL after them. The caller frees *data. */
kiln_status kiln_file_read(const char *path, size_t limit, char **data, size_t *size);

/* Writes the parts aside and renames the result to `path`, so that readers see the old file or the whole new one. */
kiln_status kiln_file_write(const char *path, const kiln_bytes *parts, int part_count);

#endif
