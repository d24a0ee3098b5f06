#include "ops/pool/pool.h"

#include "ops/table.h"

enum { B = POOL_B, S, D };

static const kiln_dimension dimensions[] = {
    [B] = {"B", .example = 64, .run_time = true},
    [S] = {"S", .example = 128, .run_time = true},
    [D] = {"D", .example = 384},
};

static const char *const pooling_names[] = {"mean", "max", "first", "last", NULL};

#define ARGS kiln_pool_args
static const kiln_field fields[] = {
    {INPUT(x), .shape = {B, S, D}, .dtypes = KILN_FLOATS},
    {INPUT(mask), .optional = true, .shape = {B, S}, ONLY(KILN_BOOL), .any_layout = true, .fill = KILN_FILL_MASK},
    {OUTPUT(out), .shape = {B, D}, .dtypes = KILN_FLOATS, .like = AT(x), .any_layout = true},
    {SCALAR(pooling, CHOICE), .choices = pooling_names},
    {SCALAR(normalize, FLAG)},
};

const kiln_operation kiln_pool_operation = {
    .id = KILN_OP_POOL,
    .name = "pool",
    .summary = "one vector for each sequence, from its valid tokens",
    TABLES(kiln_pool_args, dimensions, fields),
};
