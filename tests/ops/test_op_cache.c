/* The cache of compiled kernels, shared by processes. This one forks them, and so never touches a GPU itself. */
#define _XOPEN_SOURCE 700

#include "ops/fixture.h"

#include "registry/registry.h"

#include <ftw.h>
#include <glob.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* A child's exit status is one of these, or COMPILED and WARNED times the count of each. */
enum { COMPILED = 1, WARNED = 16, NO_GPU = 254, FAILED = 255 };

static char folder[64];
static atomic_int warnings;

static void count_warning(void *user, const char *message) {
  (void)user, (void)message;
  warnings++;
}

static kiln_status add_correctly(void *words, int64_t unused) {
  (void)unused;
  kiln_recipe recipe;
  kiln_sample *sample = NULL;
  kiln_reference *reference = NULL;
  kiln_verdict verdict;
  KILN_TRY(kiln_recipe_parse_line(&recipe, kiln_operation_named("add"), words));
  KILN_TRY(kiln_sample_create(&recipe, (kiln_sample_settings){.device = 0}, &sample));
  KILN_TRY(kiln_run(context, &sample->call.args.header, NULL));
  KILN_TRY(kiln_reference_create(context, &recipe, KILN_CPU, 0, INT64_MAX, &reference));
  KILN_TRY(kiln_reference_judge(reference, &sample->call, KILN_TIER_TUNED, &verdict));
  return verdict.fault[0] ? KILN_FAIL(KILN_INVALID, "%s", verdict.fault) : KILN_OK;
}

typedef struct {
  const char *cache_dir;
  int threads;
  bool second_kernel;
} child_job;

static int child_main(child_job job) {
  unsetenv("KILN_CACHE_DIR"), unsetenv("XDG_CACHE_HOME"), unsetenv("HOME");
  setenv("KILN_TUNE_MODE", "static", 1);
  if (job.cache_dir) setenv("KILN_CACHE_DIR", job.cache_dir, 1);
  if (kiln_gpu_count() == 0) return NO_GPU;
  kiln_set_warning_hook(count_warning, NULL);
  int threads = job.threads ? job.threads : 1;
  kiln_status status = kiln_context_create(NULL, &context);
  if (status == KILN_OK) status = kiln_parallel_for(threads, threads, add_correctly, "N=1000");
  if (status == KILN_OK && job.second_kernel) status = add_correctly("N=1000 dtype=fp32", 0);
  if (status == KILN_OK) return COMPILED * (int)kiln_kernel_cache_compiles(context->kernels) + WARNED * warnings;
  fprintf(stderr, "%s\n", kiln_last_error());
  return FAILED;
}

static pid_t start(child_job job) {
  pid_t child = fork();
  assert_true(child >= 0);
  if (child == 0) _exit(child_main(job));
  return child;
}

static int finish(pid_t child) {
  int status = 0;
  assert_int_equal(waitpid(child, &status, 0), child);
  return WIFEXITED(status) ? WEXITSTATUS(status) : FAILED;
}

static int in_a_process(child_job job) {
  int result = finish(start(job));
  if (result == NO_GPU) skip();
  return result;
}

static int use_cache(void) { return in_a_process((child_job){.cache_dir = folder}); }

/* Fails unless the cache has one file, hidden ones included. */
static const char *only_entry(void) {
  static char path[256];
  glob_t found;
  snprintf(path, sizeof path, "%s/kernels/.[!.]*", folder);
  assert_int_equal(glob(path, 0, NULL, &found), GLOB_NOMATCH);
  snprintf(path, sizeof path, "%s/kernels/*", folder);
  assert_int_equal(glob(path, 0, NULL, &found), 0);
  assert_int_equal(found.gl_pathc, 1);
  snprintf(path, sizeof path, "%s", found.gl_pathv[0]);
  globfree(&found);
  return path;
}

static void a_second_process_compiles_nothing(void **state) {
  (void)state;
  assert_int_equal(use_cache(), COMPILED);
  assert_int_equal(use_cache(), 0);
}

static void sixteen_processes_share_an_empty_cache(void **state) {
  (void)state;
  pid_t children[16];
  int results[16];
  for (int i = 0; i < 16; i++) children[i] = start((child_job){.cache_dir = folder});
  for (int i = 0; i < 16; i++) results[i] = finish(children[i]);
  if (results[0] == NO_GPU) skip();
  for (int i = 0; i < 16; i++) assert_in_range(results[i], 0, COMPILED);
  only_entry();
  assert_int_equal(use_cache(), 0);
}

static void eight_threads_compile_a_kernel_once(void **state) {
  (void)state;
  assert_int_equal(in_a_process((child_job){.cache_dir = folder, .threads = 8}), COMPILED);
  only_entry();
}

static void flip_a_bit(const char *path, long offset) {
  FILE *file = fopen(path, "r+b");
  assert_non_null(file);
  assert_int_equal(fseek(file, offset, SEEK_SET), 0);
  int byte = fgetc(file);
  assert_int_equal(fseek(file, offset, SEEK_SET), 0);
  fputc(byte ^ 4, file);
  assert_int_equal(fclose(file), 0);
}

static void a_damaged_entry_is_rebuilt(void **state) {
  (void)state;
  assert_int_equal(use_cache(), COMPILED);
  const char *path = only_entry();
  struct stat whole;
  assert_int_equal(stat(path, &whole), 0);
  for (int damage = 0; damage < 4; damage++) {
    if (damage < 2) assert_int_equal(truncate(path, whole.st_size / 2 * damage), 0);
    if (damage >= 2) flip_a_bit(path, whole.st_size / 2 * (damage - 2));
    assert_int_equal(use_cache(), COMPILED);
  }
  assert_int_equal(use_cache(), 0);
}

static void an_entry_that_cannot_be_read_is_a_miss(void **state) {
  (void)state;
  assert_int_equal(use_cache(), COMPILED);
  const char *path = only_entry();
  assert_int_equal(unlink(path), 0);
  assert_int_equal(mkfifo(path, 0600), 0); /* a careless reader would wait for ever */
  assert_int_equal(use_cache(), COMPILED + WARNED);
}

static void a_killed_process_leaves_nothing_in_the_way(void **state) {
  (void)state;
  for (long milliseconds = 10; milliseconds < 500; milliseconds *= 3) {
    pid_t child = start((child_job){.cache_dir = folder});
    nanosleep(&(struct timespec){.tv_nsec = milliseconds * 1000000}, NULL);
    assert_int_equal(kill(child, SIGKILL), 0);
    finish(child);
  }
  assert_in_range(use_cache(), 0, COMPILED);
  assert_int_equal(use_cache(), 0);
}

/* No user, not even root, can make a folder inside a file. */
static void with_nowhere_to_write_it_warns_once_and_runs(void **state) {
  (void)state;
  assert_int_equal(in_a_process((child_job){.cache_dir = "/dev/null/kiln", .second_kernel = true}),
                   2 * COMPILED + WARNED);
  assert_int_equal(in_a_process((child_job){.second_kernel = true}), 2 * COMPILED + WARNED);
}

static void a_child_can_use_the_gpu_after_its_parent_used_the_cpu(void **state) {
  (void)state;
  float numbers[3] = {1, 2};
  kiln_add_args add;
  assert_ok(kiln_args_init(&add.header, KILN_OP_ADD, sizeof add));
  add.a = kiln_tensor_view(&numbers[0], KILN_FLOAT32, KILN_CPU, 0, NULL);
  add.b = kiln_tensor_view(&numbers[1], KILN_FLOAT32, KILN_CPU, 0, NULL);
  add.out = kiln_tensor_view(&numbers[2], KILN_FLOAT32, KILN_CPU, 0, NULL);
  assert_ok(kiln_context_create(NULL, &context));
  assert_ok(kiln_run(context, &add.header, NULL));
  kiln_context_destroy(context);
  assert_true(numbers[2] == 3);
  assert_int_equal(use_cache(), COMPILED);
}

static int make_folder(void **state) {
  (void)state;
  snprintf(folder, sizeof folder, "/tmp/kiln-test-XXXXXX");
  return !mkdtemp(folder) || setenv("TMPDIR", folder, 1); /* for what a killed compiler leaves behind */
}

static int remove_path(const char *path, const struct stat *status, int type, struct FTW *place) {
  (void)status, (void)type, (void)place;
  remove(path);
  return 0;
}

static int remove_folder(void **state) {
  (void)state;
  return nftw(folder, remove_path, 8, FTW_DEPTH | FTW_PHYS);
}

#define IN_A_NEW_FOLDER(test) cmocka_unit_test_setup_teardown(test, make_folder, remove_folder)

int main(void) {
  const struct CMUnitTest tests[] = {
      IN_A_NEW_FOLDER(a_second_process_compiles_nothing),
      IN_A_NEW_FOLDER(sixteen_processes_share_an_empty_cache),
      IN_A_NEW_FOLDER(eight_threads_compile_a_kernel_once),
      IN_A_NEW_FOLDER(a_damaged_entry_is_rebuilt),
      IN_A_NEW_FOLDER(an_entry_that_cannot_be_read_is_a_miss),
      IN_A_NEW_FOLDER(a_killed_process_leaves_nothing_in_the_way),
      IN_A_NEW_FOLDER(with_nowhere_to_write_it_warns_once_and_runs),
      IN_A_NEW_FOLDER(a_child_can_use_the_gpu_after_its_parent_used_the_cpu),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
