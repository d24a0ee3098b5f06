#define _GNU_SOURCE /* NOLINT: the C library's switch for dladdr1() */
#include "base/process.h"

#include "base/system.h"
#include "base/text.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { PAUSE_NANOSECONDS = 10000000, SECONDS_TO_DIE = 5 };

char *kiln_folder_of_code(const void *address) {
  Dl_info info;
  struct link_map *object = NULL;
  if (!dladdr1(address, &info, (void **)&object, RTLD_DL_LINKMAP)) return NULL;
  char *path = realpath(*object->l_name ? object->l_name : "/proc/self/exe", NULL);
  char *last = path ? strrchr(path, '/') : NULL;
  if (last) *last = '\0';
  return path;
}

static size_t length_of(const char *const *list) {
  size_t length = 0;
  while (list && list[length]) length++;
  return length;
}

/* The caller frees the list, whose strings are borrowed. */
static const char **environment_with(const char *const *settings) {
  size_t own = length_of(settings), inherited = length_of((const char *const *)environ), count = own;
  const char **all = (const char **)calloc(own + inherited + 1, sizeof *all);
  if (!all) return NULL;
  memcpy((void *)all, (const void *)settings, own * sizeof *all);
  for (size_t i = 0; i < inherited; i++) {
    bool replaced = false;
    for (size_t j = 0; j < own; j++) replaced |= strncmp(environ[i], settings[j], strcspn(settings[j], "=") + 1) == 0;
    if (!replaced) all[count++] = environ[i];
  }
  return all;
}

/* Gives 0 or an errno. Unlike fork(), this runs no handlers and copies no memory. */
static int start(const char *const *words, const char *const *settings, pid_t *child) {
  const char **environment = environment_with(settings);
  posix_spawn_file_actions_t actions;
  int error = environment ? posix_spawn_file_actions_init(&actions) : ENOMEM;
  if (!error) {
    for (int stream = STDIN_FILENO; !error && stream <= STDERR_FILENO; stream++)
      error = posix_spawn_file_actions_addopen(&actions, stream, "/dev/null", O_RDWR, 0);
    if (!error) error = posix_spawn(child, words[0], &actions, NULL, (char *const *)words, (char *const *)environment);
    posix_spawn_file_actions_destroy(&actions);
  }
  free((void *)environment);
  return error;
}

/* As waitpid(), or 0 if the time runs out. */
static pid_t await(pid_t child, double seconds, int *status) {
  double deadline = kiln_seconds() + seconds;
  pid_t ended = 0;
  while (!(ended = waitpid(child, status, WNOHANG)) && kiln_seconds() < deadline)
    nanosleep(&(struct timespec){.tv_nsec = PAUSE_NANOSECONDS}, NULL);
  return ended;
}

static kiln_ending ending_of(const char *program, int status) {
  if (WIFEXITED(status)) {
    kiln_set_error("%s exited with status %d", program, WEXITSTATUS(status));
    return WEXITSTATUS(status) ? KILN_PROCESS_GAVE_UP : KILN_PROCESS_SUCCEEDED;
  }
  int cause = WTERMSIG(status);
  kiln_set_error("%s was ended by signal %d", program, cause);
  bool crashed = cause == SIGSEGV || cause == SIGBUS || cause == SIGILL || cause == SIGFPE || cause == SIGABRT;
  return crashed ? KILN_PROCESS_BROKE : KILN_PROCESS_GAVE_UP;
}

kiln_ending kiln_process_run(const char *const *words, const char *const *settings, double seconds) {
  pid_t child = 0;
  int status = 0, error = start(words, settings, &child);
  if (error) {
    char reason[128];
    kiln_set_error("%s cannot be started: %s", words[0], strerror_r(error, reason, sizeof reason));
    return KILN_PROCESS_GAVE_UP;
  }
  pid_t ended = await(child, seconds, &status);
  if (ended > 0) return ending_of(words[0], status);
  if (ended < 0) { /* the host program ignores SIGCHLD, or has waited for it */
    kiln_set_error("how %s ended is not known", words[0]);
    return KILN_PROCESS_GAVE_UP;
  }
  kill(child, SIGKILL);
  await(child, SECONDS_TO_DIE, &status);
  kiln_set_error("%s was stopped after %g seconds", words[0], seconds);
  return KILN_PROCESS_BROKE;
}
