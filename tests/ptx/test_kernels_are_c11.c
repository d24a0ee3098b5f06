/* Every .cu file under src/ is C11 that draws no warning, with the -D values of a real call. */
#define _POSIX_C_SOURCE 200809L

#include "check/case.h"
#include "device/source.h"
#include "measure/gate.h"
#include "ptx/probe.h"
#include "registry/registry.h"

#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

enum { MAX_SOURCES = 1024, MAX_ARGUMENTS = 64 };

extern char **environ;

static bool compiles(const kiln_kernel_spec *spec, int arch) {
  kiln_text options = {0};
  kiln_text_add(&options, "-fsyntax-only -std=c11 -Wall -Wextra -Wpedantic -Wshadow -Werror -Wno-unused-parameter ");
  kiln_text_add(&options, "-Wno-psabi -D__CUDA_ARCH__=%d0 -x c ", arch);
  kiln_kernel_spec_defines(spec, &options);
  char *path = kiln_format("%s/src/%s", SOURCE_DIR, spec->file), *rest = NULL;
  char *arguments[MAX_ARGUMENTS] = {COMPILER, "-I" SOURCE_DIR "/tests/simulator", "-I" SOURCE_DIR "/src"};
  int count = 3, status = -1;
  for (char *word = strtok_r(options.data, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
    arguments[count++] = word;
  arguments[count] = path;
  pid_t child = 0;
  if (posix_spawn(&child, COMPILER, NULL, NULL, arguments, environ) == 0) waitpid(child, &status, 0);
  free(options.data);
  free(path);
  return status == 0;
}

/* Checks those of an operator's kernels whose files are not yet marked in `seen`. */
static void check_operator(kiln_context *context, kiln_operator op, int number, bool *seen) {
  kiln_case test;
  kiln_call call;
  kiln_artifact *artifact = NULL;
  if (kiln_case_invent(op, 0, 0, number, &test) != KILN_OK) return;
  assert_ok(kiln_recipe_bind(&test.recipe, 0, &test.options, NULL, &call));
  assert_ok(kiln_discover(&(kiln_chooser){context, .mode = KILN_TUNE_STATIC}, op, &call, &artifact));
  for (int i = 0; i < artifact->kernel_count; i++) {
    const kiln_kernel_spec *spec = &artifact->kernels[i].spec;
    ptrdiff_t file = kiln_source_named(spec->file) - kiln_sources;
    assert_in_range(file, 0, MAX_SOURCES - 1);
    if (!seen[file] && !compiles(spec, artifact->arch)) fail_msg("%s is not clean C11", spec->file);
    seen[file] = true;
  }
  kiln_artifact_destroy(artifact);
}

/* tests/layers runs these. */
static bool needs_a_model(const char *file) { return strncmp(file, "layers/fused/", strlen("layers/fused/")) == 0; }

static void every_kernel_is_c11(void **state) {
  (void)state;
  probe_require_simulator();
  static bool seen[MAX_SOURCES];
  const kiln_catalog *catalog = kiln_registry();
  kiln_context *context = NULL;
  assert_ok(kiln_context_create(NULL, &context));
  for (int i = 0; i < catalog->family_count; i++) {
    if (catalog->families[i]->tier == KILN_TIER_CPU) continue;
    for (int number = 0; number < KILN_CASE_SHAPES; number++)
      check_operator(context, kiln_family_operator(catalog->families[i], 0), number, seen);
  }
  kiln_context_destroy(context);
  assert_true(compiles(&kiln_gate_kernel, 90));
  seen[kiln_source_named(kiln_gate_kernel.file) - kiln_sources] = true;
  for (int i = 0; kiln_sources[i].name; i++)
    if (!seen[i] && !needs_a_model(kiln_sources[i].name) && strcmp(strrchr(kiln_sources[i].name, '.'), ".cu") == 0)
      fail_msg("no made-up call launches %s", kiln_sources[i].name);
}

int main(void) {
  const struct CMUnitTest tests[] = {PROBE_TEST(every_kernel_is_c11)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
