#include "cli/request.h"

#include "base/integer.h"
#include "cli/lines.h"
#include "dispatch/benchmark.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { FORMAT_VERSION = 1, MAX_FILE_BYTES = 1 << 20 };

typedef struct {
  kiln_context *context;
  cli_common common;
  const char *pattern;
  bool all, json;
  int64_t seed;
  double milliseconds;
  int failures;
} bench_settings;

static void print_entry(const kiln_entry *entry, const kiln_call *call, bool fastest) {
  double seconds = entry->seconds.median;
  if (entry->seconds.count)
    printf("%c%11.2f %6.1f%% %8.1f %8.1f", fastest ? '*' : ' ', seconds * 1e6, entry->seconds.spread * 100,
           kiln_call_bytes(call) / seconds * 1e-9, kiln_call_flops(call) / seconds * 1e-12);
  else
    printf("%12s %7s %8s %8s", "-", "-", "-", "-");
  if (entry->candidate.estimate > 0)
    printf(" %10.2f", entry->candidate.estimate);
  else
    printf(" %10s", "-");
  if (entry->judged)
    printf(" %8.1e", entry->verdict.relative);
  else
    printf(" %8s", "-");
  printf("  %s\n", kiln_operator_name_of(entry->candidate.op).text);
  if (entry->verdict.fault[0]) printf("      FAILED: %s\n", entry->verdict.fault);
}

static void print_table(const kiln_benchmark *benchmark, const kiln_call *call, const char *title) {
  const kiln_entry *entries = benchmark->entries, *fastest = NULL;
  for (const kiln_entry *entry = entries; entry < entries + benchmark->entry_count; entry++)
    if (!entry->verdict.fault[0] && (!fastest || entry->seconds.median < fastest->seconds.median)) fastest = entry;
  const char *cache = benchmark->cold ? ", cold L2" : ", warm L2";
  printf("%s\non %s%s; error against %s\n", title, call->target->name, call->target->arch ? cache : "",
         benchmark->reference->name);
  printf("%12s %7s %8s %8s %10s %8s  %s\n", "time, us", "spread", "GB/s", "TFLOP/s", "model, us", "error", "operator");
  for (int i = 0; i < benchmark->entry_count; i++)
    print_entry(&entries[i], call, benchmark->entry_count > 1 && &entries[i] == fastest);
}

static json_t *number_if(bool known, double value) { return known && isfinite(value) ? json_real(value) : json_null(); }

static json_t *entry_json(const kiln_entry *entry, const kiln_call *call) {
  kiln_operator op = entry->candidate.op;
  const kiln_verdict *verdict = &entry->verdict;
  json_t *knobs = json_object();
  for (int i = 0; i < kiln_family_knob_count(op.family); i++)
    json_object_set_new(knobs, op.family->knobs[i], json_integer(op.config[i]));
  bool timed = entry->seconds.count > 0;
  double seconds = entry->seconds.median;
  return json_pack("{ss ss so so so si so so so so so ss?}", "operator", kiln_operator_name_of(op).text, "family",
                   op.family->name, "knobs", knobs, "microseconds", number_if(timed, seconds * 1e6), "spread",
                   number_if(timed, entry->seconds.spread), "samples", entry->seconds.count, "gb_per_s",
                   number_if(timed, kiln_call_bytes(call) / seconds * 1e-9), "tflop_per_s",
                   number_if(timed, kiln_call_flops(call) / seconds * 1e-12), "model_microseconds",
                   number_if(entry->candidate.estimate > 0, entry->candidate.estimate), "relative_error",
                   number_if(entry->judged, verdict->relative), "largest_error",
                   number_if(entry->judged, verdict->largest), "fault", verdict->fault[0] ? verdict->fault : NULL);
}

static kiln_status print_json(const kiln_benchmark *benchmark, const kiln_call *call, const char *title) {
  json_t *results = json_array(), *sizes = json_object();
  for (int i = 0; i < benchmark->entry_count; i++)
    json_array_append_new(results, entry_json(&benchmark->entries[i], call));
  for (int d = 1; d < call->operation->dimension_count; d++)
    json_object_set_new(sizes, call->operation->dimensions[d].name, json_integer(call->size[d]));
  json_t *report = json_pack("{si ss ss so ss sb ss so}", "version", FORMAT_VERSION, "call", title, "operation",
                             call->operation->name, "sizes", sizes, "device", call->target->name, "cold_l2",
                             benchmark->cold, "reference", benchmark->reference->name, "results", results);
  char *line = json_dumps(report, JSON_COMPACT | JSON_REAL_PRECISION(6));
  json_decref(report);
  if (!line) return KILN_NO_MEMORY();
  puts(line);
  free(line);
  return KILN_OK;
}

static kiln_status run_and_print(bench_settings *settings, kiln_benchmark *benchmark, const kiln_call *call) {
  KILN_TRY(kiln_benchmark_run(settings->context, benchmark));
  for (int i = 0; i < benchmark->entry_count; i++) settings->failures += benchmark->entries[i].verdict.fault[0] != 0;
  kiln_text title = {0};
  kiln_problem_describe(&(kiln_problem){benchmark->recipe, benchmark->options}, &title);
  kiln_status status = KILN_OK;
  if (settings->json)
    status = print_json(benchmark, call, kiln_text_get(&title));
  else
    print_table(benchmark, call, kiln_text_get(&title));
  free(title.data);
  return status;
}

static kiln_status bench_call(bench_settings *settings, const kiln_problem *problem) {
  const kiln_operation *operation = problem->recipe.operation;
  if (operation->make_handle)
    return KILN_FAIL(KILN_UNSUPPORTED, "%s takes a model; `kiln explain` times its plans on a GPU", operation->name);
  kiln_benchmark benchmark = {.recipe = problem->recipe,
                              .device = settings->common.device,
                              .options = problem->options,
                              .seed = (uint64_t)settings->seed,
                              .budget = settings->milliseconds * 1e-3};
  kiln_call call;
  kiln_candidate *candidates = NULL;
  KILN_TRY(kiln_problem_bind(problem, benchmark.device, NULL, &call));
  KILN_TRY(cli_find_operators(settings->context, &call, settings->pattern, &candidates, &benchmark.entry_count));
  if (!settings->all) benchmark.entry_count = 1;
  benchmark.entries = calloc(benchmark.entry_count, sizeof *benchmark.entries);
  for (int i = 0; benchmark.entries && i < benchmark.entry_count; i++) benchmark.entries[i].candidate = candidates[i];
  kiln_status status = benchmark.entries ? run_and_print(settings, &benchmark, &call) : KILN_NO_MEMORY();
  free(benchmark.entries);
  free(candidates);
  return status;
}

/* The flags give the accuracy that the line does not. */
static kiln_status bench_line(bench_settings *settings, const char *line) {
  kiln_problem problem;
  KILN_TRY(cli_read_listed_call(line, &problem));
  const kiln_options *flags = &settings->common.options;
  if (!problem.options.precision) problem.options.precision = flags->precision;
  if (problem.options.atol == 0) problem.options.atol = flags->atol;
  if (problem.options.rtol == 0) problem.options.rtol = flags->rtol;
  KILN_TRY(bench_call(settings, &problem));
  if (!settings->json) printf("\n");
  return KILN_OK;
}

/* A line that fails is reported, and the rest still run. */
static kiln_status bench_file(bench_settings *settings, const char *path) {
  cli_lines lines;
  bool has_calls = false;
  KILN_TRY(cli_lines_read(path, MAX_FILE_BYTES, &lines));
  while (cli_lines_next(&lines)) {
    if (*lines.line == '#') continue;
    has_calls = true;
    if (bench_line(settings, lines.line) == KILN_OK) continue;
    fprintf(stderr, "kiln: %s:%zu: %s\n", path, lines.number, kiln_last_error());
    settings->failures++;
  }
  free(lines.text);
  return has_calls ? KILN_OK : KILN_FAIL(KILN_INVALID, "%s lists no call", path);
}

kiln_status cli_bench(int argc, char **argv) {
  cli_action action = argc ? cli_bench_action(argv[0]) : NULL;
  if (action) return action(argc - 1, argv + 1);
  bench_settings settings = {.milliseconds = KILN_BENCHMARK_SECONDS * 1e3};
  const char *file = NULL;
  const cli_option options[] = {
      {"--operator", .value = "PATTERN", .text = &settings.pattern, .help = CLI_PATTERN_HELP},
      {"--all", .flag = &settings.all, .help = "every operator that accepts the call, in the cost model's order"},
      {"--file", .value = "FILE", .text = &file, .help = "take the calls from a file, one on each line"},
      {"--time", .value = "MS", .real = &settings.milliseconds, .help = "time each operator this long (default: 30)"},
      {"--seed", .value = "N", .integer = &settings.seed, .help = "chooses the inputs' values"},
      {"--json", .flag = &settings.json, .help = "print one line of JSON for each call"},
  };
  const cli_syntax syntax = {
      .usage = "bench OP [NAME=VALUE ...] [OPTIONS]",
      .about =
          "Checks the operator that a call gets against the reference, and times it.\n"
          "To compare your own kernels, see `kiln bench quick|run|list|hardware|show|diff --help`.\n\n" CLI_CALL_HELP
              CLI_OPTION_HELP,
      .options = options,
      .option_count = KILN_COUNT(options),
      .max_operands = CLI_MAX_CALL_WORDS,
      .common = &settings.common};
  KILN_TRY(cli_parse(&syntax, &argc, argv));
  if (settings.milliseconds == 0) return KILN_FAIL(KILN_INVALID, "--time must be more than 0");
  if (file && argc) return KILN_FAIL(KILN_INVALID, "give a call or --file, not both");

  kiln_problem problem = {.options = settings.common.options};
  if (!file) KILN_TRY(cli_read_call(argc, argv, &problem));
  KILN_TRY(kiln_context_create(NULL, &settings.context));
  kiln_status status = file ? bench_file(&settings, file) : bench_call(&settings, &problem);
  kiln_context_destroy(settings.context);
  if (status == KILN_OK && settings.failures) return KILN_FAIL(KILN_INVALID, "%d failed", settings.failures);
  return status;
}
