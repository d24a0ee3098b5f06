#define _XOPEN_SOURCE 700
#include "fuzz/command.h"

#include "base/file.h"
#include "base/integer.h"
#include "check/pattern.h"
#include "cli/lines.h"
#include "cli/request.h"
#include "cli/study.h"
#include "fuzz/scratch.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_BYTES = 1 << 20, MAX_WORDS = 16 };

static const char *text_of(const json_t *value) { return json_is_string(value) ? json_string_value(value) : ""; }

/* ---- Files ---- */

static kiln_hash hash_of_file(const char *path) {
  char *data = NULL;
  size_t size = 0;
  promise(kiln_file_read(path, MAX_BYTES, &data, &size) == KILN_OK, "reading a file");
  kiln_hash hash = kiln_hash_bytes(data, size);
  free(data);
  return hash;
}

kiln_status read_study(json_t *lines) {
  const char *path = write_lines(path_of("study.jsonl"), lines);
  kiln_hash before = hash_of_file(path);
  cli_study first, second = {0};
  kiln_status status = cli_study_open(&first, path, "G");
  if (status == KILN_OK)
    promise(cli_study_add(&first, "added", json_array()) == KILN_OK && cli_study_open(&second, path, "G") == KILN_OK &&
                json_equal(first.done, second.done),
            "a study that has been added to has all its calls");
  else
    promise(kiln_hash_equal(before, hash_of_file(path)), "a file that is refused is left as it is");
  cli_study_close(&first);
  cli_study_close(&second);
  return status;
}

kiln_status read_calls(json_t *lines) {
  cli_lines file;
  kiln_problem problem;
  kiln_status status = KILN_OK;
  KILN_TRY(cli_lines_read(write_lines(path_of("calls.txt"), lines), MAX_BYTES, &file));
  while (status == KILN_OK && cli_lines_next(&file))
    if (*file.line != '#') status = cli_read_listed_call(file.line, &problem);
  free(file.text);
  return status;
}

/* ---- Words ---- */

kiln_status read_pattern(json_t *text) {
  for (int i = 0; i < context->operator_count; i++)
    if (kiln_operator_matches(context->operators[i].op, text_of(text))) return KILN_OK;
  return KILN_FAIL(KILN_INVALID, "no operator matches");
}

/* The fixed words come last and so prevail: no input chooses the file that is written. */
static kiln_status run_command(cli_action action, const json_t *words, const char *const *fixed) {
  char *argv[2 * MAX_WORDS];
  int argc = 0;
  for (size_t i = 0; i < json_array_size(words) && argc < MAX_WORDS; i++) {
    const char *word = text_of(json_array_get(words, i));
    if (strcmp(word, "--help") != 0 && strcmp(word, "-h") != 0) argv[argc++] = (char *)word; /* those exit */
  }
  while (*fixed) argv[argc++] = (char *)*fixed++;
  return action(argc, argv);
}

kiln_status read_tune_words(json_t *words) {
  static const char manifest[] = "{\"version\": 1, \"calls\": []}";
  const char *path = path_of("calls.json"), *fixed[] = {"prefill", "--target=sm_90", "--manifest", path, NULL};
  write_bytes(path, manifest, strlen(manifest));
  return run_command(cli_tune, words, fixed);
}

kiln_status read_run_words(json_t *words) {
  char *output = kiln_format("--output=%s/out", folder);
  const char *input = path_of("input.safetensors");
  const char *fixed[] = {folder, "--device=cpu", output, kiln_file_exists(input) ? "--input" : NULL, input, NULL};
  kiln_status status = run_command(cli_run, words, fixed);
  free(output);
  return status;
}

kiln_status read_environment(json_t *variables) {
  static const char *const names[] = {"KILN_TUNE_MODE", "KILN_CHECK_TIMEOUT",   "KILN_REQUIRE_TUNE_CACHE",
                                      "RANK",           "WORLD_SIZE",           "LOCAL_RANK",
                                      "SLURM_PROCID",   "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"};
  for (int i = 0; i < KILN_COUNT(names); i++) setenv(names[i], text_of(json_object_get(variables, names[i])), 1);
  kiln_status status = read_tune_words(NULL);
  for (int i = 0; i < KILN_COUNT(names); i++) unsetenv(names[i]);
  return status;
}
