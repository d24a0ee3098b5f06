#include "ops/gemm/gemm.h"

#include "base/integer.h"
#include "ops/activation.h"

#define INPUT(member) KILN_FIELD(kiln_gemm_args, member, KILN_FIELD_INPUT)
#define OUTPUT(member) KILN_FIELD(kiln_gemm_args, member, KILN_FIELD_OUTPUT)
#define AT(member) offsetof(kiln_gemm_args, member)

enum { B = GEMM_B, M, N, K };

static const kiln_dimension dimensions[] = {
    [B] = {"B", .example = 1, .run_time = true},
    [M] = {"M", .example = 4096, .run_time = true},
    [N] = {"N", .example = 4096},
    [K] = {"K", .example = 4096},
};

static const kiln_field fields[] = {
    {INPUT(a), .first = KILN_FIRST_OPTIONAL, .shape = {B, M, K}, .dtypes = KILN_FLOATS},
    {INPUT(b), .first = KILN_FIRST_OPTIONAL, .shape = {B, K, N}, .like = AT(a), .fill = KILN_FILL_WEIGHT, .fill_by = K},
    {INPUT(bias), .optional = true, .shape = {N}, .dtypes = KILN_FLOATS},
    {INPUT(c), .optional = true, .first = KILN_FIRST_OPTIONAL, .shape = {B, M, N}, .dtypes = KILN_FLOATS},
    {OUTPUT(out), .first = KILN_FIRST_OPTIONAL, .shape = {B, M, N}, .dtypes = KILN_FLOATS, .like = AT(a),
     .may_be = {AT(c)}},
    {KILN_FIELD(kiln_gemm_args, alpha, KILN_FIELD_REAL), .initial = 1},
    {KILN_FIELD(kiln_gemm_args, beta, KILN_FIELD_REAL), .initial = 1},
    {KILN_FIELD(kiln_gemm_args, activation, KILN_FIELD_CHOICE), .choices = kiln_activation_names},
};

/* With beta 0, c may hold NaN, so no family is shown it. */
static kiln_status check(kiln_call *call) {
  kiln_gemm_args *args = (kiln_gemm_args *)&call->args;
  if (args->beta == 0) args->c = (kiln_tensor){0};
  return KILN_OK;
}

static double flops(const kiln_call *call) {
  return 2.0 * (double)call->size[B] * (double)call->size[M] * (double)call->size[N] * (double)call->size[K];
}

const kiln_operation kiln_gemm_operation = {
    .id = KILN_OP_GEMM,
    .name = "gemm",
    .summary = "activation(alpha * a @ b + bias) + beta * c",
    .args_size = sizeof(kiln_gemm_args),
    .dimensions = dimensions,
    .dimension_count = KILN_COUNT(dimensions),
    .fields = fields,
    .field_count = KILN_COUNT(fields),
    .check = check,
    .flops = flops,
};
