#include "cli/findings.h"
#include "cli/request.h"

#include "base/integer.h"
#include "operator/problem.h"

#include <stdio.h>
#include <stdlib.h>

#define DEFAULT_REPORT "kiln-report.json"

typedef struct {
  bool verbose;
  const char *report; /* its path, or NULL */
  json_t *findings;
} listener;

static void hear(void *data, const kiln_family *family, kiln_outcome outcome, const char *subject, const char *reason) {
  const listener *l = data;
  if (outcome == KILN_RUNNING && l->verbose) printf("running  %s\n", subject);
  if (outcome == KILN_FAILED) printf("FAILED   %s\n         %s\n", subject, reason);
  if (outcome == KILN_SKIPPED) printf("skipped  %s: %s\n", subject, reason);
  if (!family) return;
  cli_findings_add(l->findings, family, outcome, subject, reason);
  if (outcome == KILN_RUNNING && family->untried && l->report)
    kiln_json_write(l->report, l->findings); /* it may hang */
}

static kiln_status add_given_call(kiln_suite *suite, int argc, char **argv, const kiln_options *options,
                                  const char *tail, bool all) {
  const kiln_operation *operation = NULL;
  kiln_problem problem = {.options = *options};
  kiln_call call;
  kiln_candidate *candidates = NULL;
  int count = 0;
  KILN_TRY(cli_find_operation(argv[0], &operation));
  KILN_TRY(kiln_recipe_parse_any(&problem.recipe, operation, argc - 1, argv + 1));
  KILN_TRY(kiln_problem_furnish(&problem, suite->device, true)); /* each case makes a handle of its own */
  kiln_status status = kiln_problem_bind(&problem, suite->device, NULL, &call);
  if (status == KILN_OK) status = cli_find_operators(suite->context, &call, suite->pattern, &candidates, &count);
  if (status == KILN_OK) free(candidates);
  if (status == KILN_OK) status = kiln_suite_add_call(suite, &problem.recipe, options, tail, all);
  kiln_problem_release(&problem);
  return status;
}

/* Only the usual number of made-up cases covers a family, and so leads to a verdict. */
static kiln_status run(kiln_suite *suite, bool covers) {
  const listener *l = suite->data;
  const int *tally = suite->tally;
  if (!suite->case_count && !tally[KILN_SKIPPED] && !tally[KILN_FAILED])
    return KILN_FAIL(KILN_INVALID, "no operator matches '%s'; `kiln list` shows the families", suite->pattern);
  cli_findings_expect(l->findings, suite);
  if (l->report) KILN_TRY(kiln_json_write(l->report, l->findings)); /* a bad path is better known now */
  KILN_TRY(kiln_suite_run(suite));
  json_object_del(l->findings, "unfinished_after");
  if (covers) cli_findings_store_verdicts(l->findings, suite);
  if (l->report) {
    KILN_TRY(kiln_json_write(l->report, l->findings));
    printf("The report is in %s\n", l->report);
  }
  printf("%d passed, %d failed, %d skipped\n", tally[KILN_PASSED], tally[KILN_FAILED], tally[KILN_SKIPPED]);
  return tally[KILN_FAILED] ? KILN_FAIL(KILN_INVALID, "the check failed") : KILN_OK;
}

kiln_status cli_check(int argc, char **argv) {
  bool all = false, large = false, reports = false;
  listener l = {0};
  const char *pattern = NULL, *tail = NULL;
  int64_t seed = 0, rounds = KILN_USUAL_ROUNDS;
  cli_common common;
  const cli_option options[] = {
      {"--operator", "--family", "PATTERN", CLI_PATTERN_HELP, .text = &pattern},
      {"--all", .flag = &all, .help = "every operator"},
      {"--seed", .value = "N", .integer = &seed, .help = "chooses the operators, the calls and their values"},
      {"--rounds", .value = "N", .integer = &rounds,
       .help = "made-up calls of each shape, for a tuned family (default: 3)"},
      {"--large", .flag = &large, .help = "instead, calls with more than 2^31 elements, which need a large GPU"},
      {"--tail", .value = "SIZES", .text = &tail, .help = "compare only the last rows of a dense call, such as 'M=8'"},
      {"--verbose", "-v", .flag = &l.verbose, .help = "name each case before its kernels run"},
      {"--report", .flag = &reports,
       .help = "write the GPU, the versions and the outcomes to " DEFAULT_REPORT ", to send in"},
      {"--output", "-o", "FILE", "write that report to another file", .text = &l.report},
  };
  const cli_syntax syntax = {
      .usage = "check [OP [NAME=VALUE ...]] [OPTIONS]",
      .about = "Runs operators against the reference, and checks that they write nothing but their outputs.\n"
               "With no call, it makes up calls for every family and every pair of knob values.\n"
               "With one, it runs the best operator of each family that accepts it.\n\n" CLI_CALL_HELP,
      .options = options,
      .option_count = KILN_COUNT(options),
      .max_operands = CLI_MAX_CALL_WORDS,
      .common = &common};
  KILN_TRY(cli_parse(&syntax, &argc, argv));
  if (rounds < 1 || rounds > KILN_MAX_ROUNDS)
    return KILN_FAIL(KILN_INVALID, "--rounds must be from 1 to %d", KILN_MAX_ROUNDS);
  if (argc && large) return KILN_FAIL(KILN_INVALID, "--large has its own calls, and takes no other");
  if (!argc && (tail || common.options.precision || common.options.atol > 0 || common.options.rtol > 0))
    return KILN_FAIL(KILN_INVALID, "--tail, --precision, --atol and --rtol need a call to apply to");

  if (reports && !l.report) l.report = DEFAULT_REPORT;
  kiln_suite suite = {.device = common.device,
                      .pattern = pattern,
                      .seed = (uint64_t)seed,
                      .rounds = (int)rounds,
                      .report = hear,
                      .data = &l};
  KILN_TRY(kiln_context_create(NULL, &suite.context));
  l.findings = cli_findings_start(suite.device, suite.seed);
  kiln_status status = argc    ? add_given_call(&suite, argc, argv, &common.options, tail, all)
                       : large ? kiln_suite_add_large(&suite)
                               : kiln_suite_add_families(&suite, all);
  if (status == KILN_OK)
    status = l.findings ? run(&suite, !argc && !large && rounds >= KILN_USUAL_ROUNDS) : KILN_NO_MEMORY();
  json_decref(l.findings);
  free(suite.cases);
  kiln_context_destroy(suite.context);
  return status;
}
