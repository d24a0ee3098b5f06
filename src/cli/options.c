#include "cli/cli.h"

#include "base/integer.h"
#include "base/notation.h"
#include "operator/call.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HELP_COLUMN = 24 };

kiln_status cli_parse_integer(const char *name, const char *text, int64_t *value) {
  char *end = NULL;
  errno = 0;
  *value = strtoll(text, &end, 10);
  if (*text < '0' || *text > '9' || *end || errno)
    return KILN_FAIL(KILN_INVALID, "%s takes a whole number from 0 to 2^63 - 1, not '%s'", name, text);
  return KILN_OK;
}

kiln_status cli_parse_real(const char *name, const char *text, double *value) {
  if (!kiln_parse_real(text, value) || !isfinite(*value) || *value < 0)
    return KILN_FAIL(KILN_INVALID, "%s takes a finite number that is not negative, not '%s'", name, text);
  return KILN_OK;
}

kiln_status cli_parse_choice(const char *name, const char *text, const char *const *choices, int32_t *index) {
  if (kiln_parse_choice(text, choices, index) == KILN_OK) return KILN_OK;
  return KILN_FAIL(KILN_INVALID, "%s cannot be '%s'; %s", name, text, kiln_last_error());
}

kiln_status cli_parse_device(const char *text, int32_t *device) {
  *device = KILN_CPU;
  if (text && strcmp(text, "cpu") == 0) return KILN_OK;
  int64_t ordinal = 0;
  if (text && strcmp(text, "gpu") != 0 && strcmp(text, "cuda") != 0 &&
      cli_parse_integer("--device", text + (strncmp(text, "cuda:", 5) == 0 ? 5 : 0), &ordinal) != KILN_OK)
    return KILN_FAIL(KILN_INVALID, "--device takes cpu, gpu or a GPU's number, not '%s'", text);
  int32_t count = kiln_gpu_count();
  if (ordinal < count) *device = (int32_t)ordinal;
  if (!text || ordinal < count) return KILN_OK;
  if (count == 0) return KILN_FAIL(KILN_DEVICE_ERROR, "--device %s: %s", text, kiln_last_error());
  return KILN_FAIL(KILN_INVALID, "--device %s: the GPUs here are numbered from 0 to %d", text, count - 1);
}

/* A subcommand's own options, and then the shared ones. */
typedef struct {
  const cli_syntax *syntax;
  const cli_option *shared;
  int count;
} option_list;

static const cli_option *option_at(const option_list *list, int index) {
  int own = list->syntax->option_count;
  return index < own ? &list->syntax->options[index] : &list->shared[index - own];
}

static void print_help(const option_list *list) {
  printf("Usage: kiln %s\n\n%s", list->syntax->usage, list->syntax->about);
  if (list->count) printf("\nOptions:\n");
  for (int i = 0; i < list->count; i++) {
    const cli_option *option = option_at(list, i);
    int width = printf("  %s", option->name);
    if (option->alias) width += printf(", %s", option->alias);
    if (option->value) width += printf(" %s", option->value);
    if (width >= HELP_COLUMN - 1) width = printf("\n") - 1;
    printf("%*s%s\n", HELP_COLUMN - width, "", option->help);
  }
}

static bool is_named(const char *name, const char *word, size_t length) {
  return name && strlen(name) == length && memcmp(name, word, length) == 0;
}

/* Reads the option at argv[*at], and moves *at to its value if that is a word of its own. */
static kiln_status read_option(const option_list *list, int argc, char **argv, int *at) {
  const char *word = argv[*at];
  size_t length = strcspn(word, "=");
  const cli_option *option = NULL;
  for (int i = 0; i < list->count && !option; i++) {
    option = option_at(list, i);
    if (!is_named(option->name, word, length) && !is_named(option->alias, word, length)) option = NULL;
  }
  if (!option) return KILN_FAIL(KILN_INVALID, "there is no option %.*s; --help lists them", (int)length, word);
  if (option->flag) {
    *option->flag = true;
    return word[length] ? KILN_FAIL(KILN_INVALID, "%s takes no value", option->name) : KILN_OK;
  }
  if (!word[length] && *at + 1 == argc)
    return KILN_FAIL(KILN_INVALID, "%s needs a value: %s %s", option->name, option->name, option->value);
  const char *value = word[length] ? word + length + 1 : argv[++*at];
  if (option->integer) return cli_parse_integer(option->name, value, option->integer);
  if (option->real) return cli_parse_real(option->name, value, option->real);
  *option->text = value;
  return KILN_OK;
}

static kiln_status read_words(const option_list *list, int *argc, char **argv) {
  int operands = 0;
  bool options_ended = false;
  for (int i = 0; i < *argc; i++) {
    if (options_ended || argv[i][0] != '-' || !argv[i][1]) {
      if (operands == list->syntax->max_operands)
        return KILN_FAIL(KILN_INVALID, "unexpected '%s'; usage: kiln %s", argv[i], list->syntax->usage);
      argv[operands++] = argv[i];
    } else if (strcmp(argv[i], "--") == 0) {
      options_ended = true;
    } else if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) {
      print_help(list);
      exit(EXIT_SUCCESS);
    } else {
      KILN_TRY(read_option(list, *argc, argv, &i));
    }
  }
  *argc = operands;
  return KILN_OK;
}

kiln_status cli_parse(const cli_syntax *syntax, int *argc, char **argv) {
  const char *device = NULL, *precision = kiln_precision_names[KILN_PRECISION_AUTO];
  kiln_options options;
  kiln_options_init(&options, sizeof options);
  const cli_option shared[] = {
      {"--device", .value = "DEVICE", .text = &device,
       .help = "cpu, gpu or a GPU's number (default: the first GPU, or the CPU if there is none)"},
      {"--precision", .value = "FORMAT", .text = &precision,
       .help = "what float32 operands of matrix products may be rounded to: auto, ieee, tf32, fp16 or bf16"},
      {"--atol", .value = "X", .real = &options.atol, .help = "the absolute error that an element may have"},
      {"--rtol", .value = "X", .real = &options.rtol, .help = "the relative error that an element may have"},
  };
  option_list list = {syntax, shared, syntax->option_count + (syntax->common ? KILN_COUNT(shared) : 0)};
  KILN_TRY(read_words(&list, argc, argv));
  if (!syntax->common) return KILN_OK;
  KILN_TRY(cli_parse_choice("--precision", precision, kiln_precision_names, &options.precision));
  syntax->common->options = options;
  return cli_parse_device(device, &syntax->common->device);
}
