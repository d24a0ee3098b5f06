#include "ops/add/add.h"

#include "ops/table.h"

static const kiln_dimension dimensions[] = {[ADD_N] = {"N", .example = 100000000, .run_time = true}};

#define ARGS kiln_add_args
static const kiln_field fields[] = {
    {INPUT(a), .first = KILN_FIRST_MANY, .shape = {ADD_N}, .dtypes = KILN_FLOATS | KILN_DTYPE_BIT(KILN_INT32)},
    {INPUT(b), .first = KILN_FIRST_MANY, .shape = {ADD_N}, .like = AT(a)},
    {OUTPUT(out), .first = KILN_FIRST_MANY, .shape = {ADD_N}, .like = AT(a), .may_be = {AT(a), AT(b)}},
};

const kiln_operation kiln_add_operation = {
    .id = KILN_OP_ADD,
    .name = "add",
    .summary = "a + b",
    TABLES(kiln_add_args, dimensions, fields),
};
