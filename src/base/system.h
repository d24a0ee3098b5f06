/* Threads, clocks, the environment and shared libraries. */
#ifndef KILN_BASE_SYSTEM_H
#define KILN_BASE_SYSTEM_H

#include "base/status.h"

#include <pthread.h>
#include <stdbool.h>

typedef pthread_mutex_t kiln_mutex;
#define KILN_MUTEX_INIT PTHREAD_MUTEX_INITIALIZER
void kiln_mutex_init(kiln_mutex *mutex);
void kiln_mutex_lock(kiln_mutex *mutex);
void kiln_mutex_unlock(kiln_mutex *mutex);

typedef pthread_once_t kiln_once;
#define KILN_ONCE_INIT PTHREAD_ONCE_INIT
void kiln_call_once(kiln_once *once, void (*function)(void));

/* Has `function` called in the child after every fork. */
void kiln_on_fork(void (*function)(void));

/* The cores that this process may use. */
int kiln_cpu_count(void);

/* Calls task(data, i) for each i below `count`, on up to `threads` threads that end before it returns.
 * It stops at the first failure, whose status and message it passes on. */
typedef kiln_status (*kiln_task)(void *data, int64_t index);
kiln_status kiln_parallel_for(int64_t count, int threads, kiln_task task, void *data);

/* The threads worth starting for about `operations` arithmetic operations. */
int kiln_threads_for(double operations);

/* Seconds on a clock that never goes back. */
double kiln_seconds(void);

/* The same clock, some milliseconds behind and much quicker to read. */
double kiln_rough_seconds(void);

/* A variable's value; NULL when it is unset or empty. */
const char *kiln_environment(const char *name);

/* Whether a variable is set to anything but 0, false, no or off. */
bool kiln_environment_flag(const char *name);

/* Whether standard output is a terminal whose user has not turned colours off. */
bool kiln_output_takes_color(void);

/* Opens a shared library for the life of the process. On failure it gives NULL and sets the message. */
void *kiln_library_open(const char *path);

/* Stores the address of the function `name` in the function pointer at `slot`, and says whether there is one. */
bool kiln_library_bind(void *library, const char *name, void *slot);

#endif
