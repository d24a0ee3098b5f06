#include "ops/scale/scale.h"

#include "ops/rows/table.h"

static const kiln_dimension dimensions[] = {
    [ROWS_M] = {"M", .example = 32768, .run_time = true},
    [ROWS_N] = {"N", .example = 2048},
};

#define ARGS kiln_scale_args
static const kiln_field fields[] = {
    {INPUT(x), FLOAT_ROWS},
    {INPUT(factor), .optional = true, ONLY(KILN_FLOAT32)},
    {INPUT(divisor), .optional = true, ONLY(KILN_FLOAT32), .fill = KILN_FILL_POSITIVE},
    {OUTPUT(out), FLOAT_ROWS, .like = AT(x), .may_be = {AT(x)}},
};

const kiln_operation kiln_scale_operation = {
    .id = KILN_OP_SCALE,
    .name = "scale",
    .summary = "x * factor / divisor",
    TABLES(kiln_scale_args, dimensions, fields),
};
