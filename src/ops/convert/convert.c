#include "ops/convert/convert.h"

#include "ops/table.h"

static const kiln_dimension dimensions[] = {[CONVERT_N] = {"N", .example = 100000000, .run_time = true}};

#define ARGS kiln_convert_args
static const kiln_field fields[] = {
    {INPUT(x), .first = KILN_FIRST_MANY, .shape = {CONVERT_N}, .dtypes = KILN_FLOATS | KILN_FP8S},
    {OUTPUT(out), .first = KILN_FIRST_MANY, .shape = {CONVERT_N}, .dtypes = KILN_FLOATS | KILN_FP8S, .like = AT(x),
     .may_be = {AT(x)}},
    {INPUT(mask), .optional = true, .first = KILN_FIRST_MANY, .shape = {CONVERT_N}, ONLY(KILN_BOOL), .any_layout = true,
     .fill = KILN_FILL_MASK},
};

const kiln_operation kiln_convert_operation = {
    .id = KILN_OP_CONVERT,
    .name = "convert",
    .summary = "a copy in another float dtype or layout",
    TABLES(kiln_convert_args, dimensions, fields),
};

kiln_status kiln_job_convert(kiln_job *job, kiln_tensor x, kiln_tensor out) {
  kiln_convert_args convert;
  kiln_operation_init(&kiln_convert_operation, &convert.header, sizeof convert);
  convert.x = x;
  convert.out = out;
  return kiln_job_call(job, &kiln_convert_operation, &convert.header);
}
