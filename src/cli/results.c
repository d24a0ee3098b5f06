/* The words after `kiln bench` that are not operations. */
#include "cli/cli.h"

#include "base/integer.h"
#include "base/system.h"
#include "measure/regression.h"
#include "measure/report.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static kiln_status show(int argc, char **argv) {
  const char *output = NULL;
  const cli_option options[] = {{"--output", "-o", "FILE", "also write them as .csv, .html or JSON", .text = &output}};
  const cli_syntax syntax = {"bench show FILE [OPTIONS]", "Shows saved results, Kiln's or kernels-bench's.\n", options,
                             KILN_COUNT(options), .max_operands = 1};
  KILN_TRY(cli_parse(&syntax, &argc, argv));
  if (argc != 1) return KILN_FAIL(KILN_INVALID, "usage: kiln %s", syntax.usage);

  kiln_results results;
  kiln_text text = {0};
  kiln_status status = kiln_results_read(argv[0], &results);
  if (status == KILN_OK)
    status = kiln_report(&results, kiln_output_takes_color() ? KILN_COLORED_TABLE : KILN_TABLE, &text);
  if (status == KILN_OK) fputs(text.data, stdout);
  if (status == KILN_OK && output) status = kiln_report_save(&results, output);
  free(text.data);
  kiln_results_free(&results);
  return status;
}

static kiln_status diff(int argc, char **argv) {
  double threshold = 3, drift = 1;
  const cli_option options[] = {
      {"--threshold", .value = "PERCENT", .real = &threshold, .help = "the slowdown that is tolerated (default: 3)"},
      {"--drift", .value = "PERCENT", .real = &drift,
       .help = "how far two runs of one kernel may differ (default: 1)"}};
  const cli_syntax syntax = {"bench diff OLD NEW [OPTIONS]",
                             "Compares two result files, and fails if a case is slower, missing, failed or wrong.\n",
                             options, KILN_COUNT(options), .max_operands = 2};
  KILN_TRY(cli_parse(&syntax, &argc, argv));
  if (argc != 2) return KILN_FAIL(KILN_INVALID, "usage: kiln %s", syntax.usage);

  kiln_results old, next = {0};
  kiln_text text = {0};
  int regressions = 0;
  kiln_status status = kiln_results_read(argv[0], &old);
  if (status == KILN_OK) status = kiln_results_read(argv[1], &next);
  if (status == KILN_OK)
    status = kiln_regression_find(&old, &next, (kiln_allowance){threshold / 100, drift / 100}, &text, &regressions);
  if (status == KILN_OK) fputs(text.data, stdout);
  if (status == KILN_OK && regressions)
    status = KILN_FAIL(KILN_INVALID, "%d of %d cases regressed", regressions, old.count);
  free(text.data);
  kiln_results_free(&old);
  kiln_results_free(&next);
  return status;
}

/* The Python package's command takes these words itself, and passes all others on. */
static kiln_status refuse_python(int argc, char **argv) {
  (void)argc, (void)argv;
  return KILN_FAIL(KILN_UNSUPPORTED, "bench quick, run, list and hardware load Python kernels; use the `kiln` command "
                                     "that `pip install 'kiln-kernels[bench]'` installs");
}

cli_action cli_bench_action(const char *word) {
  static const struct {
    const char *word;
    cli_action action;
  } actions[] = {{"show", show},         {"diff", diff},          {"quick", refuse_python},
                 {"run", refuse_python}, {"list", refuse_python}, {"hardware", refuse_python}};
  for (int i = 0; i < KILN_COUNT(actions); i++)
    if (strcmp(word, actions[i].word) == 0) return actions[i].action;
  return NULL;
}
