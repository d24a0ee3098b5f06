#include "ops/moe_combine/combine.h"

#include "ops/table.h"

enum { R = COMBINE_R, N, T, K };

static double make_row(const int64_t *size, int64_t index, kiln_random *random) {
  (void)index;
  return (double)kiln_random_below(random, size[R] + 2) - 1;
}

static const kiln_dimension dimensions[] = {
    [R] = {"R", .example = 65536, .run_time = true},
    [N] = {"N", .example = 2048},
    [T] = {"T", .example = 8192, .run_time = true},
    [K] = {"K", .example = 8},
};

#define ARGS kiln_moe_combine_args
static const kiln_field fields[] = {
    {INPUT(x), .shape = {R, N}, .dtypes = KILN_FLOATS},
    {INPUT(rows), .first = KILN_FIRST_MANY, .shape = {T, K}, ONLY(KILN_INT32), .any_layout = true, .make = make_row},
    {INPUT(router_weights), .optional = true, .shape = {R}, ONLY(KILN_FLOAT32), .any_layout = true,
     .fill = KILN_FILL_POSITIVE},
    {OUTPUT(out), .first = KILN_FIRST_MANY, .shape = {T, N}, .dtypes = KILN_FLOATS, .like = AT(x)},
};

/* Only the rows that are named are read. */
static double bytes(const kiln_call *call) {
  const kiln_moe_combine_args *args = kiln_call_args(call);
  return (double)kiln_tensor_elements(&args->out) *
         ((double)call->size[K] * kiln_dtype_size(args->x.dtype) + kiln_dtype_size(args->out.dtype));
}

const kiln_operation kiln_moe_combine_operation = {
    .id = KILN_OP_MOE_COMBINE,
    .name = "moe_combine",
    .summary = "the weighted sum of each token's rows",
    TABLES(kiln_moe_combine_args, dimensions, fields),
    .bytes = bytes,
};

kiln_status kiln_job_combine(kiln_job *job, kiln_tensor x, kiln_tensor rows, kiln_tensor weights, kiln_tensor out) {
  kiln_moe_combine_args sum;
  kiln_operation_init(&kiln_moe_combine_operation, &sum.header, sizeof sum);
  sum.x = x, sum.rows = rows, sum.router_weights = weights, sum.out = out;
  return kiln_job_call(job, &kiln_moe_combine_operation, &sum.header);
}
