/* The `kiln` command: its subcommands, and the option parser that they share. */
#ifndef KILN_CLI_CLI_H
#define KILN_CLI_CLI_H

#include "base/status.h"

#include <stdbool.h>

/* One option, given as `--name VALUE` or `--name=VALUE`. Exactly one of the pointers says where its value goes, and
 * what is there beforehand is the default. */
typedef struct {
  const char *name;  /* "--output" */
  const char *alias; /* optional: "-o" */
  const char *value; /* what the help calls its value, such as "FILE"; NULL for a flag */
  const char *help;
  bool *flag;
  const char **text;
  int64_t *integer; /* not negative */
  double *real;     /* finite and not negative */
} cli_option;

/* What --device, --precision, --atol and --rtol say. */
typedef struct {
  int32_t device; /* by default the first GPU, or the CPU when there is none */
  kiln_options options;
} cli_common;

typedef struct {
  const char *usage; /* "run FOLDER [OPTIONS]" */
  const char *about; /* whole lines */
  const cli_option *options;
  int option_count;
  int max_operands;   /* the words that are not options */
  cli_common *common; /* if not NULL, those four options are taken too, and this is filled in */
} cli_syntax;

/* Reads the options among the *argc words of `argv`, and leaves the operands at its front and their count in *argc.
 * Given --help, it prints the help and ends the process. */
kiln_status cli_parse(const cli_syntax *syntax, int *argc, char **argv);

/* Reads all of `text` as a number. `name` names it in the message. */
kiln_status cli_parse_integer(const char *name, const char *text, int64_t *value);
kiln_status cli_parse_real(const char *name, const char *text, double *value);

/* What --device says. NULL gives its default. */
kiln_status cli_parse_device(const char *text, int32_t *device);

/* Finds `text` among `choices`, which end with NULL. */
kiln_status cli_parse_choice(const char *name, const char *text, const char *const *choices, int32_t *index);

/* A subcommand gets the words after its name. When it fails, main() prints the message and exits with 1. */
kiln_status cli_bench(int argc, char **argv);
kiln_status cli_cache(int argc, char **argv);
kiln_status cli_check(int argc, char **argv);
kiln_status cli_explain(int argc, char **argv);
kiln_status cli_info(int argc, char **argv);
kiln_status cli_list(int argc, char **argv);
kiln_status cli_run(int argc, char **argv);
kiln_status cli_tune(int argc, char **argv);

/* What follows `kiln bench WORD` when the word is not an operation but, say, `diff`; NULL for any other word. */
typedef kiln_status (*cli_action)(int argc, char **argv);
cli_action cli_bench_action(const char *word);

#endif
