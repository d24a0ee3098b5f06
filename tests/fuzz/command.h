/* The readers that only the command has, and the environment's. Lines are as write_lines() takes them. */
#ifndef KILN_TESTS_FUZZ_COMMAND_H
#define KILN_TESTS_FUZZ_COMMAND_H

#include "base/json.h"

kiln_status read_study(json_t *lines);
kiln_status read_calls(json_t *lines); /* of `kiln bench --file` */
kiln_status read_pattern(json_t *text);

/* A list of words, for `kiln tune` with an empty manifest, or for `kiln run` with the model in the folder. */
kiln_status read_tune_words(json_t *words);
kiln_status read_run_words(json_t *words);

/* An object of variables, for `kiln tune`. Those that name a file or a library are left out. */
kiln_status read_environment(json_t *variables);

#endif
