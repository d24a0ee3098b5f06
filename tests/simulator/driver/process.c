/* Temporary files, and running the host's tools. */
#include "driver/driver.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

char *temporary_pattern(void) {
  const char *folder = getenv("TMPDIR");
  char *pattern = NULL;
  return needed(
      asprintf(&pattern, "%s/kiln-simulator-XXXXXX", folder && *folder == '/' ? folder : "/tmp") < 0 ? NULL : pattern);
}

char *read_and_close(int descriptor, size_t *size) {
  char *data = NULL, piece[16384];
  FILE *out = needed(open_memstream(&data, size));
  for (;;) {
    ssize_t count = read(descriptor, piece, sizeof piece);
    if (count > 0)
      fwrite(piece, 1, count, out);
    else if (count == 0 || errno != EINTR)
      break;
  }
  fclose(out);
  close(descriptor);
  return needed(data);
}

/* The program gets only PATH, so that a sanitiser preloaded into this process stays out of it. */
bool run_program(const char *const *command, const char *folder, char **output) {
  int ends[2], status = -1;
  char *path = NULL;
  *output = NULL;
  if (pipe2(ends, O_CLOEXEC)) return false;
  const char *search = getenv("PATH");
  if (asprintf(&path, "PATH=%s", search ? search : "/usr/bin:/bin") < 0) needed(NULL);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addchdir_np(&actions, folder);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  pid_t child = 0;
  bool started = !posix_spawnp(&child, command[0], &actions, NULL, (char *const *)command, (char *[]){path, NULL});
  posix_spawn_file_actions_destroy(&actions);
  free(path);
  if (!started) dprintf(ends[1], "cannot run %s\n", command[0]);
  close(ends[1]);
  size_t size = 0;
  *output = read_and_close(ends[0], &size);
  while (started && waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return status == 0;
}
