/* Shorthand for the field tables of row operations. */
#ifndef KILN_OPS_ROWS_TABLE_H
#define KILN_OPS_ROWS_TABLE_H

#include "ops/rows/rows.h"
#include "ops/table.h"

#define FLOAT_ROWS .first = KILN_FIRST_MANY, .shape = {ROWS_M, ROWS_N}, .dtypes = KILN_FLOATS
#define FLOAT_PER_COLUMN .shape = {ROWS_N}, .dtypes = KILN_FLOATS
#define PER_ROW .first = KILN_FIRST_MANY, .shape = {ROWS_M}

#endif
