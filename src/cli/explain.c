#include "cli/request.h"

#include "base/integer.h"
#include "check/pattern.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  const char *pattern;
  int32_t mode;
  bool defines, log;
} explain_settings;

static bool same_refusal(const kiln_candidate *a, const kiln_candidate *b) {
  return a->op.family == b->op.family && a->declined && b->declined && strcmp(a->declined, b->declined) == 0;
}

/* Operators of one family that decline for one reason share a line. */
static void print_refusal(const kiln_candidate *candidates, int count, int index) {
  const kiln_candidate *own = &candidates[index];
  int alike = 0;
  for (int i = 0; i < count; i++) {
    if (!same_refusal(&candidates[i], own)) continue;
    if (i < index) return;
    alike++;
  }
  if (alike > 1)
    printf("  %13s  %s, %d operators: %s\n", "declines", own->op.family->name, alike, own->declined);
  else
    printf("  %13s  %s: %s\n", "declines", kiln_operator_name_of(own->op).text, own->declined);
}

static kiln_status print_ranking(kiln_context *context, const kiln_call *call, const char *pattern) {
  kiln_candidate *candidates = NULL;
  int ranked = 0, count = 0;
  KILN_TRY(kiln_rank(context, call, &candidates, &ranked));
  if (!pattern) kiln_trials_screen(&context->trials, call, KILN_TRIALS_START, candidates, ranked);
  for (int i = 0; i < ranked; i++)
    if (kiln_operator_matches(candidates[i].op, pattern)) candidates[count++] = candidates[i];
  printf("\nRanking, by tier and then by the cost model:\n");
  for (int i = 0; i < count; i++) {
    kiln_operator op = candidates[i].op;
    if (candidates[i].declined)
      print_refusal(candidates, count, i);
    else if (op.family->tier == KILN_TIER_TUNED && op.family->estimate)
      printf("  %10.2f us  %s\n", candidates[i].estimate, kiln_operator_name_of(op).text);
    else
      printf("  %13s  %s\n", "accepts", kiln_operator_name_of(op).text);
  }
  free(candidates);
  return KILN_OK;
}

static void print_kernel(const kiln_bound_kernel *kernel, explain_settings settings) {
  const kiln_kernel_spec *spec = &kernel->spec;
  printf("  kernel  %s in %s: %d threads, %d bytes of shared memory", spec->entry, spec->file, spec->threads,
         spec->shared_bytes);
  if (spec->cluster > 1) printf(", clusters of %d", spec->cluster);
  printf("\n");
  if (settings.defines) {
    kiln_text defines = {0};
    kiln_kernel_spec_defines(spec, &defines);
    printf("          %s\n", kiln_text_get(&defines));
    free(defines.data);
  }
  if (settings.log) printf("%s\n", kiln_kernel_log(kernel->kernel));
}

static void print_figure(const json_t *candidate, const char *key, bool tiny) {
  const json_t *value = json_object_get(candidate, key);
  if (json_is_number(value))
    printf(tiny ? " %10.1e" : " %10.2f", json_number_value(value));
  else
    printf(" %10s", "-");
}

static void print_gpu(const json_t *record) {
  printf("%s, with %s SMs", json_string_value(json_object_get(record, "gpu")),
         kiln_json_text_of(json_object_get(record, "sms")).text);
}

static void print_contest(const json_t *record) {
  const char *call = json_string_value(json_object_get(record, "call"));
  const json_t *candidates = json_object_get(record, "candidates");
  printf("\nMeasured on ");
  print_gpu(record);
  printf(", as %s:\n", call ? call : "this call");
  printf(" %10s %10s %10s  %s\n", "time, us", "error", "of budget", "operator");
  for (size_t i = 0; i < json_array_size(candidates); i++) {
    const json_t *candidate = json_array_get(candidates, i);
    const char *name = json_string_value(json_object_get(candidate, "operator"));
    const char *lost = json_string_value(json_object_get(candidate, "lost"));
    print_figure(candidate, "microseconds", false);
    print_figure(candidate, "relative_error", true);
    print_figure(candidate, "budget_used", false);
    printf("  %s: %s\n", name ? name : "?", lost ? lost : "won");
  }
  printf("Any other operator that accepts the call lost by its tier or its estimate.\n");
}

/* With a pattern, the best operator that fits it is taken, and nothing is measured. */
static kiln_status choose(kiln_context *context, const kiln_call *call, explain_settings settings,
                          kiln_artifact **artifact) {
  kiln_chooser chooser = {context, .mode = settings.pattern ? KILN_TUNE_STATIC : settings.mode,
                          .trials = settings.pattern ? KILN_TRIALS_LOOK : KILN_TRIALS_START};
  kiln_choice choice = {.basis = KILN_CHOSEN_BY_MODEL};
  if (settings.pattern) {
    kiln_candidate *candidates = NULL;
    int count = 0;
    KILN_TRY(cli_find_operators(context, call, settings.pattern, &candidates, &count));
    choice.op = candidates[0].op;
    free(candidates);
    KILN_TRY(kiln_discover(&chooser, choice.op, call, artifact));
  } else {
    KILN_TRY(kiln_resolve(&chooser, call, &choice, artifact));
  }
  if (choice.record) print_contest(choice.record);
  printf("\nChoice: %s\n  basis   %s\n", kiln_operator_name_of(choice.op).text, kiln_basis_text(choice.basis));
  if (kiln_options_tolerant(&call->options) && kiln_operator_is_exact(choice.op, call) && call->operation->products &&
      choice.basis != KILN_CHOSEN_ALONE)
    printf("          escalated to IEEE fp32, as nothing faster is known to meet the budget\n");
  if (chooser.child_loan) {
    printf("          children are %s: ", kiln_basis_text(KILN_CHOSEN_ELSEWHERE));
    print_gpu(chooser.child_loan);
    printf("\n");
  }
  return KILN_OK;
}

static kiln_status print_choice(kiln_context *context, const kiln_call *call, explain_settings settings) {
  kiln_artifact *artifact = NULL;
  KILN_TRY(choose(context, call, settings, &artifact));
  kiln_status status = settings.log ? kiln_artifact_compile(artifact, context->kernels) : KILN_OK;
  if (status == KILN_OK) {
    for (int i = 0; i < artifact->child_count; i++)
      printf("  child   %s\n", kiln_operator_name_of(artifact->children[i].op).text);
    for (int i = 0; i < artifact->kernel_count; i++) print_kernel(&artifact->kernels[i], settings);
  }
  kiln_artifact_destroy(artifact);
  return status;
}

static kiln_status explain(kiln_context *context, const kiln_problem *problem, const kiln_call *call,
                           explain_settings settings) {
  kiln_text title = {0};
  kiln_problem_describe(problem, &title);
  printf("%s\non %s: %.3g FLOP, %.3g bytes\n", kiln_text_get(&title), call->target->name, kiln_call_flops(call),
         kiln_call_bytes(call));
  free(title.data);
  KILN_TRY(print_ranking(context, call, settings.pattern));
  return print_choice(context, call, settings);
}

kiln_status cli_explain(int argc, char **argv) {
  explain_settings settings = {0};
  const char *target_name = NULL, *mode = "default";
  cli_common common;
  const cli_option options[] = {
      {"--target", .value = "ARCH", .text = &target_name,
       .help = "a typical GPU such as sm_90, which need not be here"},
      {"--tune-mode", .value = "MODE", .text = &mode,
       .help = "tuned, running or static (default: KILN_TUNE_MODE, or tuned)"},
      {"--operator", .value = "PATTERN", .text = &settings.pattern, .help = CLI_PATTERN_HELP},
      {"--defines", .flag = &settings.defines, .help = "show each kernel's -D options"},
      {"--log", .flag = &settings.log, .help = "compile each kernel, and show what the compiler printed"},
  };
  const cli_syntax syntax = {
      .usage = "explain OP [NAME=VALUE ...] [OPTIONS]",
      .about = "Ranks the operators for a call, says why any decline it or lost to another, and shows what the choice\n"
               "would launch. It measures when kiln_run() would, except with --target or --operator.\n\n" CLI_CALL_HELP
                   CLI_OPTION_HELP,
      .options = options,
      .option_count = KILN_COUNT(options),
      .max_operands = CLI_MAX_CALL_WORDS,
      .common = &common};
  KILN_TRY(cli_parse(&syntax, &argc, argv));

  const kiln_target *target = NULL;
  if (target_name) {
    KILN_TRY(kiln_target_named(target_name, &target));
    common.device = target->arch ? 0 : KILN_CPU;
  }
  kiln_problem problem = {.options = common.options};
  kiln_call call;
  kiln_context *context = NULL;
  KILN_TRY(cli_parse_choice("--tune-mode", mode, kiln_tune_mode_names, &settings.mode));
  KILN_TRY(cli_read_call(argc, argv, &problem));
  KILN_TRY(kiln_context_create(NULL, &context));
  settings.mode = target ? KILN_TUNE_STATIC : settings.mode ? settings.mode : context->tune_mode;
  kiln_status status = kiln_problem_furnish(&problem, common.device, settings.mode == KILN_TUNE_STATIC);
  if (status == KILN_OK) status = kiln_problem_bind(&problem, common.device, target, &call);
  if (status == KILN_OK) status = explain(context, &problem, &call, settings);
  kiln_problem_release(&problem);
  kiln_context_destroy(context);
  return status;
}
