#define _GNU_SOURCE /* NOLINT: the C library's switch for POSIX and for versionsort() */
#include "base/folder.h"

#include "base/file.h"
#include "base/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { LOCK_TRIES = 200, LOCK_PAUSE_NANOSECONDS = 5000000 };

static kiln_status fail_unless_absent(const char *path, const char *action) {
  return errno == ENOENT || errno == ENOTDIR ? KILN_OK : kiln_file_failure(path, action);
}

static int is_visible(const struct dirent *entry) { return entry->d_name[0] != '.'; }

kiln_status kiln_folder_visit(const char *path, kiln_folder_visitor visit, void *data) {
  struct dirent **entries = NULL;
  int count = scandir(path, &entries, is_visible, versionsort);
  if (count < 0) return fail_unless_absent(path, "list the folder");
  kiln_status status = KILN_OK;
  for (int i = 0; i < count; i++) {
    char *inner = kiln_format("%s/%s", path, entries[i]->d_name);
    if (status == KILN_OK) status = inner ? visit(data, inner, entries[i]->d_name) : KILN_NO_MEMORY();
    free(inner);
    free(entries[i]);
  }
  free((void *)entries);
  return status;
}

kiln_status kiln_path_remove(const char *path) { return remove(path) ? fail_unless_absent(path, "remove") : KILN_OK; }

kiln_lock kiln_lock_take(const char *path) {
  kiln_lock lock = {open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666)};
  struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
  for (int i = 0; i < LOCK_TRIES && fcntl(lock.descriptor, F_SETLK, &whole) && (errno == EAGAIN || errno == EACCES);
       i++)
    nanosleep(&(struct timespec){.tv_nsec = LOCK_PAUSE_NANOSECONDS}, NULL);
  return lock;
}

void kiln_lock_release(kiln_lock lock) {
  if (lock.descriptor >= 0) close(lock.descriptor);
}
