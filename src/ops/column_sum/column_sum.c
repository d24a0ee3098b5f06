#include "ops/column_sum/column_sum.h"

#include "ops/table.h"

enum { M = COLUMN_SUM_M, N };

static const kiln_dimension dimensions[] = {
    [M] = {"M", .example = 16384, .run_time = true},
    [N] = {"N", .example = 4096},
};

#define ARGS kiln_column_sum_args
static const kiln_field fields[] = {
    {INPUT(x), .first = KILN_FIRST_MANY, .shape = {M, N}, .dtypes = KILN_FLOATS},
    {OUTPUT(out), .shape = {N}, .dtypes = KILN_FLOATS, .like = AT(x), .any_layout = true},
};

const kiln_operation kiln_column_sum_operation = {
    .id = KILN_OP_COLUMN_SUM,
    .name = "column_sum",
    .summary = "the sum of all rows",
    TABLES(kiln_column_sum_args, dimensions, fields),
};

kiln_status kiln_job_column_sum(kiln_job *job, kiln_tensor x, kiln_tensor out) {
  kiln_column_sum_args sum;
  kiln_operation_init(&kiln_column_sum_operation, &sum.header, sizeof sum);
  sum.x = x;
  sum.out = out;
  return kiln_job_call(job, &kiln_column_sum_operation, &sum.header);
}
