#include "ops/gemm/gemm.h"

#include "base/integer.h"
#include "ops/activation.h"
#include "ops/gemm/params.cuh"

#define INPUT(member) KILN_FIELD(kiln_gemm_args, member, KILN_FIELD_INPUT)
#define OUTPUT(member) KILN_FIELD(kiln_gemm_args, member, KILN_FIELD_OUTPUT)
#define AT(member) offsetof(kiln_gemm_args, member)

enum { B = GEMM_B, M, N, K, K_BLOCKS, N_BLOCKS };

#define OPERANDS (KILN_FLOATS | KILN_FP8S)
#define SCALES .optional = true, .dtypes = KILN_DTYPE_BIT(KILN_FLOAT32), .fill = KILN_FILL_POSITIVE

static int64_t k_blocks(const kiln_header *args, const int64_t *size) {
  (void)args;
  return kiln_ceil_div(size[K], GEMM_SCALE_BLOCK);
}

static int64_t n_blocks(const kiln_header *args, const int64_t *size) {
  (void)args;
  return kiln_ceil_div(size[N], GEMM_SCALE_BLOCK);
}

static const kiln_dimension dimensions[] = {
    [B] = {"B", .example = 1, .run_time = true},
    [M] = {"M", .example = 4096, .run_time = true},
    [N] = {"N", .example = 4096},
    [K] = {"K", .example = 4096},
    [K_BLOCKS] = {"KB", .derive = k_blocks},
    [N_BLOCKS] = {"NB", .derive = n_blocks},
};

static const kiln_field fields[] = {
    {INPUT(a), .first = KILN_FIRST_OPTIONAL, .shape = {B, M, K}, .dtypes = OPERANDS},
    {INPUT(b), .first = KILN_FIRST_OPTIONAL, .shape = {B, K, N}, .dtypes = OPERANDS, .like = AT(a),
     .fill = KILN_FILL_WEIGHT, .fill_by = K},
    {INPUT(bias), .optional = true, .shape = {N}, .dtypes = KILN_FLOATS},
    {INPUT(c), .optional = true, .first = KILN_FIRST_OPTIONAL, .shape = {B, M, N}, .dtypes = KILN_FLOATS},
    {INPUT(b_up), .optional = true, .first = KILN_FIRST_OPTIONAL, .shape = {B, K, N}, .like = AT(b),
     .fill = KILN_FILL_WEIGHT, .fill_by = K},
    {INPUT(bias_up), .optional = true, .shape = {N}, .dtypes = KILN_FLOATS},
    {INPUT(scale_a), .first = KILN_FIRST_OPTIONAL, .shape = {B, M}, SCALES},
    {INPUT(scale_b), .first = KILN_FIRST_OPTIONAL, .shape = {B, N}, SCALES},
    {INPUT(block_scale_a), .shape = {M, K_BLOCKS}, SCALES},
    {INPUT(block_scale_b), .shape = {K_BLOCKS, N_BLOCKS}, SCALES},
    {OUTPUT(out), .first = KILN_FIRST_OPTIONAL, .shape = {B, M, N}, .dtypes = KILN_FLOATS, .like = AT(a),
     .may_be = {AT(c)}},
    {KILN_FIELD(kiln_gemm_args, alpha, KILN_FIELD_REAL), .initial = 1},
    {KILN_FIELD(kiln_gemm_args, beta, KILN_FIELD_REAL), .initial = 1},
    {KILN_FIELD(kiln_gemm_args, activation, KILN_FIELD_CHOICE), .choices = kiln_activation_and_gate_names},
};

static kiln_status check(kiln_call *call) {
  kiln_gemm_args *args = (kiln_gemm_args *)&call->args;
  if (args->a.dtype != args->b.dtype &&
      !(kiln_dtype_in(args->a.dtype, KILN_FP8S) && kiln_dtype_in(args->b.dtype, KILN_FP8S)))
    return KILN_FAIL(KILN_INVALID, "a is %s but b is %s; their dtypes must agree", kiln_dtype_name(args->a.dtype),
                     kiln_dtype_name(args->b.dtype));
  if (kiln_activation_gated((kiln_activation)args->activation) != kiln_tensor_present(&args->b_up))
    return KILN_FAIL(KILN_INVALID, "the activation is %s; b_up goes with a gated one, and only with that",
                     kiln_activation_and_gate_names[args->activation]);
  if (kiln_tensor_present(&args->bias_up) && !kiln_tensor_present(&args->b_up))
    return KILN_FAIL(KILN_INVALID, "bias_up needs b_up");
  if (args->beta == 0) args->c = (kiln_tensor){0}; /* it may hold NaN, so no family is shown it */
  if ((kiln_tensor_present(&args->block_scale_a) || kiln_tensor_present(&args->block_scale_b)) &&
      !kiln_dtype_in(args->a.dtype, KILN_FP8S))
    return KILN_FAIL(KILN_INVALID, "block scales are for fp8, but a is %s", kiln_dtype_name(args->a.dtype));
  return KILN_OK;
}

static double flops(const kiln_call *call) {
  const kiln_gemm_args *args = kiln_call_args(call);
  return (kiln_tensor_present(&args->b_up) ? 4.0 : 2.0) * (double)call->size[B] * (double)call->size[M] *
         (double)call->size[N] * (double)call->size[K];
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
