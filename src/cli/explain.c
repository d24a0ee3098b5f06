#include "cli/request.h"

#include "base/integer.h"
#include "check/pattern.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  const char *pattern;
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

static kiln_status print_ranking(const kiln_context *context, const kiln_call *call, const char *pattern) {
  kiln_candidate *candidates = NULL;
  int ranked = 0, count = 0;
  KILN_TRY(kiln_rank(context, call, &candidates, &ranked));
  for (int i = 0; i < ranked; i++)
    if (kiln_operator_matches(candidates[i].op, pattern)) candidates[count++] = candidates[i];
  printf("\nRanking, by tier and then by the cost model:\n");
  for (int i = 0; i < count; i++) {
    kiln_operator op = candidates[i].op;
    if (candidates[i].declined)
      print_refusal(candidates, count, i);
    else if (op.family->tier == KILN_TIER_TUNED)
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

static kiln_status print_choice(kiln_context *context, const kiln_call *call, explain_settings settings) {
  kiln_candidate *candidates = NULL;
  int count = 0;
  KILN_TRY(cli_find_operators(context, call, settings.pattern, &candidates, &count));
  kiln_operator op = candidates[0].op;
  free(candidates);

  kiln_artifact *artifact = NULL;
  KILN_TRY(kiln_artifact_create(op, call, kiln_context_resolver(context), &artifact));
  kiln_status status = settings.log ? kiln_artifact_compile(artifact, context->kernels) : KILN_OK;
  if (status == KILN_OK) {
    printf("\nChoice: %s\n", kiln_operator_name_of(op).text);
    for (int i = 0; i < artifact->child_count; i++)
      printf("  child   %s\n", kiln_operator_name_of(artifact->children[i].op).text);
    for (int i = 0; i < artifact->kernel_count; i++) print_kernel(&artifact->kernels[i], settings);
  }
  kiln_artifact_destroy(artifact);
  return status;
}

static kiln_status explain(kiln_context *context, const kiln_recipe *recipe, const kiln_call *call,
                           explain_settings settings) {
  kiln_text title = {0};
  kiln_recipe_describe(recipe, &title);
  printf("%s\non %s: %.3g FLOP, %.3g bytes\n", kiln_text_get(&title), call->target->name, kiln_call_flops(call),
         kiln_call_bytes(call));
  free(title.data);
  KILN_TRY(print_ranking(context, call, settings.pattern));
  return print_choice(context, call, settings);
}

kiln_status cli_explain(int argc, char **argv) {
  explain_settings settings = {0};
  const char *target_name = NULL;
  cli_common common;
  const cli_option options[] = {
      {"--target", .value = "ARCH", .text = &target_name,
       .help = "a typical GPU such as sm_90, which need not be here"},
      {"--operator", .value = "PATTERN", .text = &settings.pattern, .help = CLI_PATTERN_HELP},
      {"--defines", .flag = &settings.defines, .help = "show each kernel's -D options"},
      {"--log", .flag = &settings.log, .help = "compile each kernel, and show what the compiler printed"},
  };
  const cli_syntax syntax = {
      .usage = "explain OP [NAME=VALUE ...] [OPTIONS]",
      .about = "Ranks the operators for a call, says why any decline it, and shows what the best one would launch.\n"
               "It runs nothing.\n\n" CLI_CALL_HELP,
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
  kiln_recipe recipe;
  kiln_call call;
  kiln_context *context = NULL;
  KILN_TRY(cli_read_call(argc, argv, &recipe));
  KILN_TRY(kiln_recipe_bind(&recipe, common.device, &common.options, target, &call));
  KILN_TRY(kiln_context_create(NULL, &context));
  kiln_status status = explain(context, &recipe, &call, settings);
  kiln_context_destroy(context);
  return status;
}
