/* Shorthand for field tables. A member is one of ARGS, which the includer defines as its argument struct. */
#ifndef KILN_OPS_TABLE_H
#define KILN_OPS_TABLE_H

#include "base/integer.h"
#include "operator/job.h"

#define AT(member) offsetof(ARGS, member)
#define INPUT(member) KILN_FIELD(ARGS, member, KILN_FIELD_INPUT)
#define OUTPUT(member) KILN_FIELD(ARGS, member, KILN_FIELD_OUTPUT)
#define SCALAR(member, type) KILN_FIELD(ARGS, member, KILN_FIELD_##type)
#define ONLY(dtype) .dtypes = KILN_DTYPE_BIT(dtype)

/* Fills in an operation's tables. */
#define TABLES(args, dimension_table, field_table)                                                            \
  .args_size = sizeof(args), .dimensions = (dimension_table), .dimension_count = KILN_COUNT(dimension_table), \
  .fields = (field_table), .field_count = KILN_COUNT(field_table)

#endif
