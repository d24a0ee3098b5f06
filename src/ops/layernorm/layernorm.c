#include "ops/layernorm/layernorm.h"

#include "base/integer.h"

#define INPUT(member) KILN_FIELD(kiln_layernorm_args, member, KILN_FIELD_INPUT)
#define OUTPUT(member) KILN_FIELD(kiln_layernorm_args, member, KILN_FIELD_OUTPUT)
#define AT(member) offsetof(kiln_layernorm_args, member)
#define FLOAT_ROWS .first = KILN_FIRST_MANY, .shape = {LAYERNORM_ROWS, LAYERNORM_N}, .dtypes = KILN_FLOATS

static const kiln_dimension dimensions[] = {
    [LAYERNORM_ROWS] = {"M", .example = 32768, .run_time = true},
    [LAYERNORM_N] = {"N", .example = 4096},
};

static const kiln_field fields[] = {
    {INPUT(x), FLOAT_ROWS},
    {INPUT(weight), .optional = true, .shape = {LAYERNORM_N}, .dtypes = KILN_FLOATS},
    {INPUT(bias), .optional = true, .shape = {LAYERNORM_N}, .dtypes = KILN_FLOATS},
    {INPUT(residual), .optional = true, FLOAT_ROWS},
    {INPUT(mask), .optional = true, .first = KILN_FIRST_MANY, .shape = {LAYERNORM_ROWS},
     .dtypes = KILN_DTYPE_BIT(KILN_BOOL), .any_layout = true, .fill = KILN_FILL_MASK},
    {OUTPUT(out), FLOAT_ROWS, .like = AT(x), .may_be = {AT(x)}},
    {OUTPUT(sum), .optional = true, FLOAT_ROWS, .like = AT(x), .may_be = {AT(residual)}},
    {KILN_FIELD(kiln_layernorm_args, eps, KILN_FIELD_REAL), .initial = 1e-5},
};

static kiln_status check(kiln_call *call) {
  const kiln_layernorm_args *args = kiln_call_args(call);
  return args->eps >= 0 ? KILN_OK : KILN_FAIL(KILN_INVALID, "eps is %g; it must be 0 or more", args->eps);
}

const kiln_operation kiln_layernorm_operation = {
    .id = KILN_OP_LAYERNORM,
    .name = "layernorm",
    .summary = "LayerNorm of x + residual",
    .args_size = sizeof(kiln_layernorm_args),
    .dimensions = dimensions,
    .dimension_count = KILN_COUNT(dimensions),
    .fields = fields,
    .field_count = KILN_COUNT(fields),
    .check = check,
};
