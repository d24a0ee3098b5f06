#include "ops/pool/pool.h"

#include "base/integer.h"

#define FIELD(member, type) KILN_FIELD(kiln_pool_args, member, KILN_FIELD_##type)

enum { B = POOL_B, S, D };

static const kiln_dimension dimensions[] = {
    [B] = {"B", .example = 64, .run_time = true},
    [S] = {"S", .example = 128, .run_time = true},
    [D] = {"D", .example = 384},
};

static const char *const pooling_names[] = {"mean", "max", "first", "last", NULL};

static const kiln_field fields[] = {
    {FIELD(x, INPUT), .shape = {B, S, D}, .dtypes = KILN_FLOATS},
    {FIELD(mask, INPUT), .optional = true, .shape = {B, S}, .dtypes = KILN_DTYPE_BIT(KILN_BOOL), .any_layout = true,
     .fill = KILN_FILL_MASK},
    {FIELD(out, OUTPUT), .shape = {B, D}, .dtypes = KILN_FLOATS, .like = offsetof(kiln_pool_args, x),
     .any_layout = true},
    {FIELD(pooling, CHOICE), .choices = pooling_names},
    {FIELD(normalize, FLAG)},
};

const kiln_operation kiln_pool_operation = {
    .id = KILN_OP_POOL,
    .name = "pool",
    .summary = "one vector for each sequence, from its valid tokens",
    .args_size = sizeof(kiln_pool_args),
    .dimensions = dimensions,
    .dimension_count = KILN_COUNT(dimensions),
    .fields = fields,
    .field_count = KILN_COUNT(fields),
};
