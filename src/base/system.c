#define _GNU_SOURCE /* NOLINT: the C library's switch for sched_getaffinity() */
#include "base/system.h"

#include "base/integer.h"

#include <dlfcn.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

enum { MAX_THREADS = 64 };

void kiln_mutex_init(kiln_mutex *mutex) { pthread_mutex_init(mutex, NULL); }
void kiln_mutex_lock(kiln_mutex *mutex) { pthread_mutex_lock(mutex); }
void kiln_mutex_unlock(kiln_mutex *mutex) { pthread_mutex_unlock(mutex); }

void kiln_call_once(kiln_once *once, void (*function)(void)) { pthread_once(once, function); }

void kiln_on_fork(void (*function)(void)) { pthread_atfork(NULL, NULL, function); }

int kiln_cpu_count(void) {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

int kiln_threads_for(double operations) {
  double worthwhile = operations / 1e6; /* starting a thread costs about a tenth of a million */
  return worthwhile < 2 ? 1 : (int)kiln_min(worthwhile < MAX_THREADS ? (int)worthwhile : MAX_THREADS, kiln_cpu_count());
}

typedef struct {
  kiln_task task;
  void *data;
  int64_t count;
  atomic_int_fast64_t next;
  atomic_int status;
  char message[KILN_MESSAGE_SIZE];
} parallel_loop;

static void *take_tasks(void *data) {
  parallel_loop *loop = data;
  for (int64_t index; loop->status == KILN_OK && (index = loop->next++) < loop->count;) {
    int none = KILN_OK;
    kiln_status status = loop->task(loop->data, index);
    if (status != KILN_OK && atomic_compare_exchange_strong(&loop->status, &none, status))
      snprintf(loop->message, sizeof loop->message, "%s", kiln_last_error());
  }
  return NULL;
}

kiln_status kiln_parallel_for(int64_t count, int threads, kiln_task task, void *data) {
  parallel_loop loop = {.task = task, .data = data, .count = count};
  pthread_t others[MAX_THREADS];
  int started = 0;
  while (started + 1 < kiln_min(kiln_min(threads, count), MAX_THREADS) &&
         pthread_create(&others[started], NULL, take_tasks, &loop) == 0)
    started++;
  take_tasks(&loop);
  while (started) pthread_join(others[--started], NULL);
  return loop.status == KILN_OK ? KILN_OK : KILN_FAIL((kiln_status)loop.status, "%s", loop.message);
}

static double read_clock(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

double kiln_seconds(void) { return read_clock(CLOCK_MONOTONIC); }
double kiln_rough_seconds(void) { return read_clock(CLOCK_MONOTONIC_COARSE); }

const char *kiln_environment(const char *name) {
  const char *value = getenv(name);
  return value && *value ? value : NULL;
}

bool kiln_environment_flag(const char *name) {
  static const char *const denials[] = {"0", "false", "no", "off"};
  const char *value = kiln_environment(name);
  for (int i = 0; value && i < KILN_COUNT(denials); i++)
    if (strcasecmp(value, denials[i]) == 0) return false;
  return value != NULL;
}

bool kiln_output_takes_color(void) {
  const char *terminal = kiln_environment("TERM");
  return isatty(STDOUT_FILENO) && !kiln_environment("NO_COLOR") && !(terminal && strcmp(terminal, "dumb") == 0);
}

void *kiln_library_open(const char *path) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) kiln_set_error("%s", dlerror());
  return library;
}

bool kiln_library_bind(void *library, const char *name, void *slot) {
  void *function = dlsym(library, name);
  memcpy(slot, &function, sizeof function);
  return function != NULL;
}
