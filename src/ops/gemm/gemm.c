#include "ops/gemm/gemm.h"

#include "base/integer.h"
#include "ops/activation.h"
#include "ops/gemm/params.cuh"
#include "ops/gemm/program.h"

#define INPUT(member) KILN_FIELD(kiln_gemm_args, member, KILN_FIELD_INPUT)
#define OUTPUT(member) KILN_FIELD(kiln_gemm_args, member, KILN_FIELD_OUTPUT)
#define AT(member) offsetof(kiln_gemm_args, member)

enum { B = GEMM_B, M, N, K, K_BLOCKS, N_BLOCKS };

#define OPERANDS (KILN_FLOATS | KILN_FP8S)
#define SCALES .optional = true, .dtypes = KILN_DTYPE_BIT(KILN_FLOAT32), .fill = KILN_FILL_POSITIVE
#define TEXT(member) KILN_FIELD(kiln_gemm_args, member, KILN_FIELD_TEXT)
#define ENTRY(label, array, i, field_type) .name = label #i, .offset = AT(array[i]), .type = (field_type)
#define AS_RESULT .optional = true, .first = KILN_FIRST_OPTIONAL, .shape = {B, M, N}, .dtypes = KILN_FLOATS
#define OPERAND(i) ENTRY("operand", operands, i, KILN_FIELD_INPUT), AS_RESULT, .broadcasts = true
#define STORED(i) ENTRY("stored", stored, i, KILN_FIELD_OUTPUT), AS_RESULT, .like = AT(out)
#define SCALAR(i) ENTRY("scalar", scalars, i, KILN_FIELD_REAL), .initial = 1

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
    [K] = {"K", .example = 4096, .varies_if = AT(k_varies)},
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
    {INPUT(scale_a), .first = KILN_FIRST_OPTIONAL, .shape = {B, M}, SCALES, .broadcasts = true},
    {INPUT(scale_b), .first = KILN_FIRST_OPTIONAL, .shape = {B, N}, SCALES, .broadcasts = true},
    {INPUT(block_scale_a), .shape = {M, K_BLOCKS}, SCALES},
    {INPUT(block_scale_b), .shape = {K_BLOCKS, N_BLOCKS}, SCALES},
    {OPERAND(0)},
    {OPERAND(1)},
    {OPERAND(2)},
    {OPERAND(3)},
    {OUTPUT(out), .first = KILN_FIRST_OPTIONAL, .shape = {B, M, N}, .dtypes = KILN_FLOATS, .like = AT(a),
     .may_be = {AT(c)}},
    {STORED(0)},
    {STORED(1)},
    {KILN_FIELD(kiln_gemm_args, alpha, KILN_FIELD_REAL), .initial = 1},
    {KILN_FIELD(kiln_gemm_args, beta, KILN_FIELD_REAL), .initial = 1},
    {KILN_FIELD(kiln_gemm_args, activation, KILN_FIELD_CHOICE), .choices = kiln_activation_and_gate_names},
    {KILN_FIELD(kiln_gemm_args, k_varies, KILN_FIELD_FLAG)},
    {TEXT(epilogue)},
    {TEXT(operand_names)},
    {TEXT(stored_names)},
    {TEXT(scalar_names)},
    {SCALAR(0)},
    {SCALAR(1)},
    {SCALAR(2)},
    {SCALAR(3)},
};

static const char *const variants[] = {
    "",
    "b_up=transposed activation=swiglu",
    "a=e4m3 b=e4m3 scale_a=fp32,broadcast scale_b=fp32,broadcast",
    "epilogue='t = accum * s + r; D = gelu(t) - maximum(r, 0.5); pre = t' operand_names=r operand0=dense "
    "stored_names=pre stored0=dense scalar_names=s scalar0=0.75",
    "",
    "a=e5m2 b=e4m3 scale_a=fp32 scale_b=fp32",
    "epilogue='D = accum * up * silu_slope(gate); grad_up = accum * silu(gate)' operand_names=gate,up operand0=dense "
    "operand1=dense stored_names=grad_up stored0=dense",
    "",
    "a=e4m3 b=e4m3 block_scale_a=fp32 block_scale_b=fp32",
    "b_up=transposed epilogue='D = geglu(accum, accum_up); gate = accum; up = accum_up' stored_names=gate,up "
    "stored0=dense stored1=dense",
    "epilogue='D = tanh(accum) / (1 + exp(-v)) + minimum(sigmoid(accum), v)' operand_names=v operand0=broadcast",
    NULL};

static bool any_present(const kiln_tensor *tensors, int count) {
  for (int i = 0; i < count; i++)
    if (kiln_tensor_present(&tensors[i])) return true;
  return false;
}

static kiln_status check_epilogue(const kiln_gemm_args *args) {
  const char *activation = kiln_activation_and_gate_names[args->activation];
  if (args->epilogue) {
    kiln_program program;
    if (!args->activation) return kiln_program_build(&program, args);
    return KILN_FAIL(KILN_INVALID, "an epilogue takes the activation's place, so write %s into it", activation);
  }
  if (args->operand_names || args->stored_names || args->scalar_names ||
      any_present(args->operands, KILN_COUNT(args->operands)) || any_present(args->stored, KILN_COUNT(args->stored)))
    return KILN_FAIL(KILN_INVALID, "there are operands for an epilogue, but no epilogue");
  if (kiln_activation_gated((kiln_activation)args->activation) == kiln_tensor_present(&args->b_up)) return KILN_OK;
  return KILN_FAIL(KILN_INVALID, "the activation is %s; b_up goes with a gated one, and only with that", activation);
}

static kiln_status check(kiln_call *call) {
  kiln_gemm_args *args = (kiln_gemm_args *)&call->args;
  if (args->a.dtype != args->b.dtype &&
      !(kiln_dtype_in(args->a.dtype, KILN_FP8S) && kiln_dtype_in(args->b.dtype, KILN_FP8S)))
    return KILN_FAIL(KILN_INVALID, "a is %s but b is %s; their dtypes must agree", kiln_dtype_name(args->a.dtype),
                     kiln_dtype_name(args->b.dtype));
  if (kiln_tensor_present(&args->bias_up) && !kiln_tensor_present(&args->b_up))
    return KILN_FAIL(KILN_INVALID, "bias_up needs b_up");
  if (args->beta == 0) args->c = (kiln_tensor){0}; /* it may hold NaN, so no family is shown it */
  if ((kiln_tensor_present(&args->block_scale_a) || kiln_tensor_present(&args->block_scale_b)) &&
      !kiln_dtype_in(args->a.dtype, KILN_FP8S))
    return KILN_FAIL(KILN_INVALID, "block scales are for fp8, but a is %s", kiln_dtype_name(args->a.dtype));
  return check_epilogue(args);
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
    .variants = variants,
    .check = check,
    .products = 1,
    .flops = flops,
};
