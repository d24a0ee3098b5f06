#include "base/status.h"

#include "base/system.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[KILN_MESSAGE_SIZE];

static kiln_mutex hook_mutex = KILN_MUTEX_INIT;
static kiln_warning_hook warning_hook;
static void *warning_user;

const char *kiln_version(void) { return KILN_VERSION; }

const char *kiln_last_error(void) { return last_error; }

void kiln_set_error(const char *format, ...) {
  char message[KILN_MESSAGE_SIZE]; /* formatted aside, since an argument may be the old message */
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
  memcpy(last_error, message, strlen(message) + 1);
}

void kiln_set_warning_hook(kiln_warning_hook hook, void *user) {
  kiln_mutex_lock(&hook_mutex);
  warning_hook = hook;
  warning_user = user;
  kiln_mutex_unlock(&hook_mutex);
}

void kiln_warn(const char *format, ...) {
  char message[KILN_MESSAGE_SIZE];
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);

  kiln_mutex_lock(&hook_mutex);
  kiln_warning_hook hook = warning_hook;
  void *user = warning_user;
  kiln_mutex_unlock(&hook_mutex);
  if (hook)
    hook(user, message);
  else
    fprintf(stderr, "kiln: warning: %s\n", message);
}
