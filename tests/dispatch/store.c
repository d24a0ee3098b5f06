#define _XOPEN_SOURCE 700

#include "dispatch/store.h"

#include "base/file.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char root[] = "/tmp/kiln-tuning-XXXXXX", kernels[PATH_MAX], folder[PATH_MAX];
static char heard[1 << 14];
static kiln_mutex heard_mutex = KILN_MUTEX_INIT;

static void hear(void *user, const char *message) {
  (void)user;
  kiln_mutex_lock(&heard_mutex);
  size_t used = strlen(heard);
  snprintf(heard + used, sizeof heard - used, "%s\n", message);
  kiln_mutex_unlock(&heard_mutex);
}

const char *warnings(void) { return heard; }

int set_up_store(void **state) {
  static int number;
  char cache[PATH_MAX + 16];
  snprintf(folder, sizeof folder, "%s/%d", root, number++);
  snprintf(cache, sizeof cache, "%s/cache", folder);
  if (kiln_folder_create(cache) || chdir(folder) || symlink(kernels, "cache/kernels")) return -1;
  setenv("KILN_CACHE_DIR", cache, 1);
  heard[0] = '\0';
  int failed = set_up(state);
  if (!failed) restart(NULL);
  return failed;
}

int run_with_stores(const struct CMUnitTest *tests, size_t count) {
  char self[PATH_MAX] = {0}, command[PATH_MAX + 16];
  if (!mkdtemp(root) || readlink("/proc/self/exe", self, sizeof self - 1) < 0) return 1;
  snprintf(command, sizeof command, "%.*s/../kiln", (int)(strrchr(self, '/') - self), self);
  setenv("SELF", self, 1), setenv("KILN", command, 1);
  const char *given = kiln_environment("KILN_CACHE_DIR");
  snprintf(kernels, sizeof kernels, "%s/kernels", given && *given == '/' ? given : root);
  if (kiln_folder_create(kernels)) return 1;
  unsetenv("KILN_TUNE_MODE");
  kiln_set_warning_hook(hear, NULL);
  int failed = _cmocka_run_group_tests("tests", tests, count, NULL, NULL);
  shell(0, "cd / && chmod -R u+w %s && rm -rf %s", root, root);
  return failed;
}

void restart(const char *flag) {
  kiln_context_destroy(context);
  if (flag) setenv(flag, "1", 1);
  assert_ok(kiln_context_create(NULL, &context));
  if (flag) unsetenv(flag);
}

kiln_operator run_in(kiln_sample *sample, kiln_tune_mode mode) {
  sample->call.options.tune_mode = mode;
  run(sample);
  return kiln_last_artifact()->op;
}

static kiln_status count_winner(void *data, const char *path, const json_t *json, const kiln_record *record) {
  (void)path, (void)json;
  *(int *)data += record != NULL;
  return KILN_OK;
}

int stored_winners(void) {
  int count = 0;
  assert_ok(kiln_winners_visit(&context->winners, count_winner, &count));
  return count;
}
