#include "operator/operation.h"

#include "base/header.h"

void kiln_operation_init(const kiln_operation *operation, kiln_header *args, size_t size) {
  kiln_header_init(args, operation->id, size);
  for (const kiln_field *field = operation->fields; field < operation->fields + operation->field_count; field++) {
    if (field->type == KILN_FIELD_REAL && field->offset + sizeof(double) <= size)
      *(double *)kiln_member(args, field->offset) = field->initial;
    if (field->type == KILN_FIELD_INTEGER && field->offset + sizeof(int64_t) <= size)
      *(int64_t *)kiln_member(args, field->offset) = (int64_t)field->initial;
    if (kiln_field_is_mode(field) && field->offset + sizeof(int32_t) <= size)
      *(int32_t *)kiln_member(args, field->offset) = (int32_t)field->initial;
  }
}

int kiln_field_index(const kiln_operation *operation, size_t offset) {
  int index = 0;
  while (operation->fields[index].offset != offset) index++;
  return index;
}

const kiln_field *kiln_first_output(const kiln_operation *operation) {
  const kiln_field *field = operation->fields;
  while (field->type != KILN_FIELD_OUTPUT) field++;
  return field;
}
