/* Shorthand for the field tables of row operations. The tensor macros name members of ARGS, which the includer defines
 * as its argument struct. */
#ifndef KILN_OPS_ROWS_TABLE_H
#define KILN_OPS_ROWS_TABLE_H

#include "base/integer.h"
#include "ops/rows/rows.h"

#define AT(member) offsetof(ARGS, member)
#define INPUT(member) KILN_FIELD(ARGS, member, KILN_FIELD_INPUT)
#define OUTPUT(member) KILN_FIELD(ARGS, member, KILN_FIELD_OUTPUT)
#define SCALAR(member, type) KILN_FIELD(ARGS, member, KILN_FIELD_##type)

#define FLOAT_ROWS .first = KILN_FIRST_MANY, .shape = {ROWS_M, ROWS_N}, .dtypes = KILN_FLOATS
#define FLOAT_PER_COLUMN .shape = {ROWS_N}, .dtypes = KILN_FLOATS
#define PER_ROW .first = KILN_FIRST_MANY, .shape = {ROWS_M}
#define ONLY(dtype) .dtypes = KILN_DTYPE_BIT(dtype)

/* Fills in an operation's tables. */
#define TABLES(args, dimension_table, field_table)                                                            \
  .args_size = sizeof(args), .dimensions = (dimension_table), .dimension_count = KILN_COUNT(dimension_table), \
  .fields = (field_table), .field_count = KILN_COUNT(field_table)

#endif
