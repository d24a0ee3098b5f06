#include "ops/softmax/softmax.h"

#include "ops/rows/table.h"

static const kiln_dimension dimensions[] = {
    [ROWS_M] = {"M", .example = 32768, .run_time = true},
    [ROWS_N] = {"N", .example = 4096},
};

#define ARGS kiln_softmax_args
static const kiln_field fields[] = {
    {INPUT(x), FLOAT_ROWS},
    {OUTPUT(out), FLOAT_ROWS, .like = AT(x), .may_be = {AT(x)}},
};

#undef ARGS
#define ARGS kiln_softmax_backward_args
static const kiln_field backward_fields[] = {
    {INPUT(out), FLOAT_ROWS, .fill = KILN_FILL_WEIGHT, .fill_by = ROWS_N},
    {INPUT(grad_out), FLOAT_ROWS},
    {OUTPUT(grad_x), FLOAT_ROWS, .like = AT(out), .may_be = {AT(grad_out)}},
};

const kiln_operation kiln_softmax_operation = {
    .id = KILN_OP_SOFTMAX,
    .name = "softmax",
    .summary = "softmax along the last dimension",
    TABLES(kiln_softmax_args, dimensions, fields),
};

const kiln_operation kiln_softmax_backward_operation = {
    .id = KILN_OP_SOFTMAX_BACKWARD,
    .name = "softmax_backward",
    .summary = "the gradient of softmax",
    TABLES(kiln_softmax_backward_args, dimensions, backward_fields),
};
