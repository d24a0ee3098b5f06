#include "operator/operation.h"

#include "base/header.h"

void kiln_operation_init(const kiln_operation *operation, kiln_header *args, size_t size) {
  kiln_header_init(args, operation->id, size);
  for (const kiln_field *field = operation->fields; field < operation->fields + operation->field_count; field++) {
    if (field->type == KILN_FIELD_REAL && field->offset + sizeof(double) <= size)
      *(double *)kiln_member(args, field->offset) = field->initial;
    if (field->type == KILN_FIELD_INTEGER && field->offset + sizeof(int64_t) <= size)
      *(int64_t *)kiln_member(args, field->offset) = (int64_t)field->initial;
    if ((field->type == KILN_FIELD_FLAG || field->type == KILN_FIELD_CHOICE) && field->offset + sizeof(int32_t) <= size)
      *(int32_t *)kiln_member(args, field->offset) = (int32_t)field->initial;
  }
}
