#include "ops/add/add.h"

#include "base/integer.h"

#define INPUT(member) KILN_FIELD(kiln_add_args, member, KILN_FIELD_INPUT)
#define OUTPUT(member) KILN_FIELD(kiln_add_args, member, KILN_FIELD_OUTPUT)
#define AT(member) offsetof(kiln_add_args, member)

static const kiln_dimension dimensions[] = {[ADD_N] = {"N", .example = 100000000, .run_time = true}};

static const kiln_field fields[] = {
    {INPUT(a), .first = KILN_FIRST_MANY, .shape = {ADD_N}, .dtypes = KILN_FLOATS | KILN_DTYPE_BIT(KILN_INT32)},
    {INPUT(b), .first = KILN_FIRST_MANY, .shape = {ADD_N}, .like = AT(a)},
    {OUTPUT(out), .first = KILN_FIRST_MANY, .shape = {ADD_N}, .like = AT(a), .may_be = {AT(a), AT(b)}},
};

const kiln_operation kiln_add_operation = {
    .id = KILN_OP_ADD,
    .name = "add",
    .summary = "a + b",
    .args_size = sizeof(kiln_add_args),
    .dimensions = dimensions,
    .dimension_count = KILN_COUNT(dimensions),
    .fields = fields,
    .field_count = KILN_COUNT(fields),
};
