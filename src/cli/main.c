#include "cli/cli.h"

#include "base/integer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
  const char *name;
  kiln_status (*run)(int argc, char **argv);
  const char *summary;
} subcommands[] = {
    {"run", cli_run, "run a Transformer from a checkpoint"},
    {"bench", cli_bench, "time an operation, and measure its error"},
    {"explain", cli_explain, "show which operator a call gets, and why"},
    {"tune", cli_tune, "measure and compile a manifest's calls ahead of time"},
    {"cache", cli_cache, "show or clear the winners and compiled kernels"},
    {"check", cli_check, "test the kernels on this machine against the reference"},
    {"list", cli_list, "list the operations, their arguments and their operators"},
    {"info", cli_info, "show the version, the driver, the GPUs and the compiler"},
};

static void print_usage(FILE *stream) {
  fprintf(stream, "Usage: kiln COMMAND [ARGUMENTS]\n\nCommands:\n");
  for (int i = 0; i < KILN_COUNT(subcommands); i++)
    fprintf(stream, "  %-9s%s\n", subcommands[i].name, subcommands[i].summary);
  fprintf(stream, "\n`kiln COMMAND --help` says more.\n");
}

static kiln_status dispatch(const char *name, int argc, char **argv) {
  for (int i = 0; i < KILN_COUNT(subcommands); i++)
    if (strcmp(name, subcommands[i].name) == 0) return subcommands[i].run(argc, argv);
  if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0)
    print_usage(stdout);
  else if (strcmp(name, "--version") == 0)
    printf("kiln %s\n", kiln_version());
  else
    return KILN_FAIL(KILN_INVALID, "there is no command '%s'; `kiln --help` lists them", name);
  return KILN_OK;
}

int main(int argc, char **argv) {
  if (argc < 2) {
    print_usage(stderr);
    return EXIT_FAILURE;
  }
  /* In a pipe too, each line is out before a kernel has the chance to hang. */
  setvbuf(stdout, NULL, _IOLBF, 0);
  kiln_status status = dispatch(argv[1], argc - 2, argv + 2);
  if (status == KILN_OK && (fflush(stdout) != 0 || ferror(stdout)))
    status = KILN_FAIL(KILN_IO_ERROR, "cannot write to standard output");
  if (status == KILN_OK) return EXIT_SUCCESS;
  fprintf(stderr, "kiln: %s\n", kiln_last_error());
  return EXIT_FAILURE;
}
