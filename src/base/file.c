#define _GNU_SOURCE /* NOLINT: the C library's switch for POSIX and for strerror_r()'s result */
#include "base/file.h"

#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

kiln_status kiln_file_failure(const char *path, const char *action) {
  char reason[128];
  return KILN_FAIL(KILN_IO_ERROR, "%s: cannot %s: %s", path, action, strerror_r(errno, reason, sizeof reason));
}

bool kiln_file_exists(const char *path) {
  struct stat about;
  return stat(path, &about) == 0 && S_ISREG(about.st_mode);
}

bool kiln_folder_exists(const char *path) {
  struct stat about;
  return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

kiln_status kiln_folder_create(const char *path) {
  char *prefix = kiln_format("%s/", path);
  if (!prefix) return KILN_NO_MEMORY();
  kiln_status status = KILN_OK;
  for (char *slash = strchr(prefix + 1, '/'); slash && status == KILN_OK; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    if (!kiln_folder_exists(prefix) && mkdir(prefix, 0777) != 0 && !(errno == EEXIST && kiln_folder_exists(prefix)))
      status = kiln_file_failure(prefix, "create the folder");
    *slash = '/';
  }
  free(prefix);
  return status;
}

kiln_status kiln_file_open(const char *path, kiln_file *file) {
  *file = (kiln_file){0};
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not make it wait */
  if (descriptor < 0) return kiln_file_failure(path, "open");
  struct stat about;
  if (fstat(descriptor, &about) != 0 || !S_ISREG(about.st_mode)) {
    close(descriptor);
    return KILN_FAIL(KILN_IO_ERROR, "%s: not a regular file", path);
  }
  *file = (kiln_file){.path = strdup(path), .descriptor = descriptor, .size = (uint64_t)about.st_size};
  if (file->path) return KILN_OK;
  close(descriptor);
  return KILN_NO_MEMORY();
}

kiln_status kiln_file_read_at(const kiln_file *file, uint64_t offset, void *to, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    ssize_t got = pread(file->descriptor, (char *)to + done, bytes - done, (off_t)(offset + done));
    if (got == 0) return KILN_FAIL(KILN_IO_ERROR, "%s: it ends at byte %" PRIu64, file->path, offset + done);
    if (got < 0 && errno != EINTR) return kiln_file_failure(file->path, "read");
    if (got > 0) done += (size_t)got;
  }
  return KILN_OK;
}

void kiln_file_close(kiln_file *file) {
  if (file->path) close(file->descriptor);
  free(file->path);
  *file = (kiln_file){0};
}

static kiln_status read_whole(const kiln_file *file, size_t limit, char **data) {
  if (file->size > limit)
    return KILN_FAIL(KILN_INVALID, "%s: it has %" PRIu64 " bytes, and the limit is %zu", file->path, file->size, limit);
  *data = calloc(file->size + 1, 1);
  return *data ? kiln_file_read_at(file, 0, *data, file->size) : KILN_NO_MEMORY();
}

kiln_status kiln_file_read(const char *path, size_t limit, char **data, size_t *size) {
  kiln_file file;
  *data = NULL;
  KILN_TRY(kiln_file_open(path, &file));
  *size = file.size;
  kiln_status status = read_whole(&file, limit, data);
  kiln_file_close(&file);
  if (status != KILN_OK) {
    free(*data);
    *data = NULL;
  }
  return status;
}

static bool write_parts(int descriptor, const kiln_bytes *parts, int part_count) {
  for (const kiln_bytes *part = parts; part < parts + part_count; part++) {
    for (size_t done = 0; done < part->size;) {
      ssize_t put = write(descriptor, (const char *)part->data + done, part->size - done);
      if (put < 0 && errno != EINTR) return false;
      if (put > 0) done += (size_t)put;
    }
  }
  return true;
}

kiln_status kiln_file_write(const char *path, const kiln_bytes *parts, int part_count) {
  struct stat about;
  if (stat(path, &about) == 0 && !S_ISREG(about.st_mode))
    return KILN_FAIL(KILN_IO_ERROR, "%s: not a regular file, so it is left as it is", path);

  /* The clock tells apart processes with one id, on machines that share the folder. */
  static atomic_uint writes;
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  char *aside = kiln_format("%s.%d-%u-%ld.part", path, (int)getpid(), writes++, now.tv_nsec);
  if (!aside) return KILN_NO_MEMORY();

  int descriptor = open(aside, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  bool written = descriptor >= 0 && write_parts(descriptor, parts, part_count);
  if (descriptor >= 0 && close(descriptor) != 0) written = false;
  kiln_status status = written && rename(aside, path) == 0 ? KILN_OK : kiln_file_failure(path, "write");
  if (status != KILN_OK && descriptor >= 0) unlink(aside);
  free(aside);
  return status;
}
