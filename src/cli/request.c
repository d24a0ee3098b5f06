#include "cli/request.h"

#include "base/integer.h"
#include "check/pattern.h"
#include "registry/registry.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static kiln_status fail_with_operations(void) {
  const kiln_catalog *catalog = kiln_registry();
  kiln_set_error("%s; the operations are:", kiln_last_error());
  for (int i = 0; i < catalog->operation_count; i++)
    kiln_set_error("%s %s", kiln_last_error(), catalog->operations[i]->name);
  return KILN_INVALID;
}

kiln_status cli_find_operation(const char *name, const kiln_operation **operation) {
  *operation = name ? kiln_operation_named(name) : NULL;
  if (*operation) return KILN_OK;
  if (name)
    kiln_set_error("there is no operation '%s'", name);
  else
    kiln_set_error("name an operation");
  return fail_with_operations();
}

kiln_status cli_read_operation(const char **line, const kiln_operation **operation) {
  char name[64];
  *line += strspn(*line, " \t");
  size_t length = strcspn(*line, " \t");
  snprintf(name, sizeof name, "%.*s", (int)kiln_min((int64_t)length, sizeof name - 1), *line);
  *line += length;
  return cli_find_operation(length ? name : NULL, operation);
}

kiln_status cli_read_call(int argc, char **argv, kiln_problem *problem) {
  const kiln_operation *operation = NULL;
  KILN_TRY(cli_find_operation(argc ? argv[0] : NULL, &operation));
  return kiln_problem_parse(problem, operation, argc - 1, argv + 1);
}

kiln_status cli_read_problem(const char *line, kiln_problem *problem) {
  const kiln_operation *operation = NULL;
  KILN_TRY(cli_read_operation(&line, &operation));
  return kiln_problem_parse_line(problem, operation, line);
}

kiln_status cli_read_listed_call(const char *line, kiln_problem *problem) {
  char *words = kiln_format("%.*s", (int)strcspn(line, "#\r\n"), line);
  kiln_status status = words ? cli_read_problem(words, problem) : KILN_NO_MEMORY();
  free(words);
  return status;
}

kiln_status cli_find_operators(const kiln_context *context, const kiln_call *call, const char *pattern,
                               kiln_candidate **candidates, int *count) {
  int ranked = 0;
  KILN_TRY(kiln_rank(context, call, candidates, &ranked));
  kiln_set_error("no operator of %s matches '%s'", call->operation->name, pattern ? pattern : "");
  *count = 0;
  for (int i = ranked - 1; i >= 0; i--) {
    const kiln_candidate *candidate = &(*candidates)[i];
    if (candidate->declined && kiln_operator_matches(candidate->op, pattern))
      kiln_set_error("%s declines this call: %s", kiln_operator_name_of(candidate->op).text, candidate->declined);
  }
  for (int i = 0; i < ranked; i++)
    if (!(*candidates)[i].declined && kiln_operator_matches((*candidates)[i].op, pattern))
      (*candidates)[(*count)++] = (*candidates)[i];
  if (*count) return KILN_OK;
  free(*candidates);
  *candidates = NULL;
  return KILN_UNSUPPORTED;
}
