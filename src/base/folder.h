/* Listing folders, removing from them, and taking turns with other processes. */
#ifndef KILN_BASE_FOLDER_H
#define KILN_BASE_FOLDER_H

#include "base/status.h"

/* Calls `visit` for each entry in order of name, until it fails. A folder that is not there is empty. */
typedef kiln_status (*kiln_folder_visitor)(void *data, const char *path, const char *name);
kiln_status kiln_folder_visit(const char *path, kiln_folder_visitor visit, void *data);

/* Removes a file, a link or an empty folder. One that is gone already is no failure. */
kiln_status kiln_path_remove(const char *path);

/* An advisory lock on a file, which is made if need be. It keeps out processes, not threads. After a second of waiting,
 * or where locks do not work, the caller goes on without it. */
typedef struct {
  int descriptor;
} kiln_lock;
kiln_lock kiln_lock_take(const char *path);
void kiln_lock_release(kiln_lock lock);

#endif
