#include "cli/request.h"

#include "base/integer.h"
#include "registry/registry.h"

#include <inttypes.h>
#include <stdio.h>

static void print_tensor(const kiln_operation *operation, const kiln_field *field) {
  printf("%s%s [", field->optional ? "optional " : "", field->type == KILN_FIELD_INPUT ? "input" : "output");
  for (int i = 0; i < kiln_field_rank(field); i++) {
    const char *name = operation->dimensions[field->shape[i]].name;
    if (i == 0 && field->first == KILN_FIRST_OPTIONAL)
      printf("(%s)", name);
    else
      printf("%s%s%s", i ? ", " : "", name, i == 0 && field->first == KILN_FIRST_MANY ? "..." : "");
  }
  printf("]:");
  for (int dtype = 1; dtype < KILN_DTYPE_COUNT; dtype++)
    if (kiln_dtype_in(dtype, field->dtypes)) printf(" %s", kiln_dtype_name(dtype));
  for (const kiln_field *other = operation->fields; other < field; other++)
    if (!field->dtypes && other->offset == field->like) printf(" as %s", other->name);
  for (const kiln_field *other = operation->fields; other < field; other++)
    if (other->offset == field->may_be[0] || other->offset == field->may_be[1]) printf("; may be %s", other->name);
}

static void print_field(const kiln_operation *operation, const kiln_field *field) {
  printf("  %-20s ", field->name);
  if (kiln_field_is_tensor(field)) print_tensor(operation, field);
  if (field->type == KILN_FIELD_REAL) printf("a number, by default %g", field->initial);
  if (field->type == KILN_FIELD_INTEGER) printf("a whole number, by default %.0f", field->initial);
  if (field->type == KILN_FIELD_FLAG) printf("0 or 1");
  if (field->type == KILN_FIELD_TEXT) printf("a text");
  if (field->type == KILN_FIELD_HANDLE) printf("a handle");
  for (int i = 0; field->choices && field->choices[i]; i++) printf("%s%s", i ? ", " : "", field->choices[i]);
  printf("\n");
}

static void print_arguments(const kiln_operation *operation) {
  printf("\nSizes, unless given:");
  for (int d = 1; d < operation->dimension_count; d++)
    if (!kiln_dimension_follows(&operation->dimensions[d]))
      printf(" %s=%" PRId64, operation->dimensions[d].name, operation->dimensions[d].example);
  printf("\n\nArguments:\n");
  for (int i = 0; i < operation->field_count; i++) print_field(operation, &operation->fields[i]);
  printf("\nFamilies:\n");
}

static void print_family(const kiln_family *family, bool with_operators) {
  int count = kiln_family_operator_count(family);
  printf("  %-40s %-9s%3d operator%s  ", family->name, kiln_tier_names[family->tier], count, count == 1 ? " " : "s");
  printf("%s%s\n", family->tier == KILN_TIER_CPU ? "any CPU" : kiln_family_targets(family).text,
         family->untried ? "; untried on hardware, so used only once `kiln check` has passed" : "");
  for (int i = 0; with_operators && family->config_count && i < count; i++)
    printf("    %s\n", kiln_operator_name_of(kiln_family_operator(family, i)).text);
}

static void print_operation(const kiln_operation *operation, bool in_full) {
  const kiln_catalog *catalog = kiln_registry();
  printf("%s: %s\n", operation->name, operation->summary);
  if (in_full) print_arguments(operation);
  for (int i = 0; i < catalog->family_count; i++)
    if (catalog->families[i]->operation == operation) print_family(catalog->families[i], in_full);
}

kiln_status cli_list(int argc, char **argv) {
  const cli_syntax syntax = {.usage = "list [OP]",
                             .about = "Lists the operations and their families, or one operation's arguments and "
                                      "operators.\n",
                             .max_operands = 1};
  KILN_TRY(cli_parse(&syntax, &argc, argv));
  if (argc) {
    const kiln_operation *operation = NULL;
    KILN_TRY(cli_find_operation(argv[0], &operation));
    print_operation(operation, true);
    return KILN_OK;
  }
  const kiln_catalog *catalog = kiln_registry();
  for (int i = 0; i < catalog->operation_count; i++) print_operation(catalog->operations[i], false);
  return KILN_OK;
}
