#include "base/integer.h"
#include "ops/gemm/program.h"
#include "ops/gemm/table.h"

enum { K_BLOCKS = K + 1, N_BLOCKS };
_Static_assert(sizeof(kiln_gemm_args) <= KILN_MAX_ARGS_SIZE, "a call has room for the largest arguments");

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
    {INPUT(a), BATCHED(B, M, K), .dtypes = OPERANDS},
    {INPUT(b), BATCHED(B, K, N), .dtypes = OPERANDS, .like = AT(a), WEIGHTS},
    {INPUT(bias), .shape = {N}, FLOATS},
    {INPUT(c), BATCHED(B, M, N), FLOATS},
    {INPUT(b_up), .optional = true, BATCHED(B, K, N), .like = AT(b), WEIGHTS},
    {INPUT(bias_up), .shape = {N}, FLOATS},
    {INPUT(scale_a), BATCHED(B, M), SCALES, .broadcasts = true},
    {INPUT(scale_b), BATCHED(B, N), SCALES, .broadcasts = true},
    {INPUT(scale_b_up), BATCHED(B, N), SCALES, .broadcasts = true},
    {INPUT(block_scale_a), .shape = {M, K_BLOCKS}, SCALES},
    {INPUT(block_scale_b), .shape = {K_BLOCKS, N_BLOCKS}, SCALES},
    EPILOGUE_FIELDS(B, AT(accumulates)),
    {SCALAR(k_varies, FLAG)},
    {SCALAR(accumulates, FLAG)},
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

kiln_status kiln_gemm_check(kiln_call *call) {
  kiln_gemm_args *args = (kiln_gemm_args *)&call->args;
  if (!kiln_gemm_ragged(call) && (kiln_tensor_present(&args->offsets) || kiln_tensor_present(&args->indices)))
    return KILN_FAIL(KILN_INVALID, "offsets and indices are for gemm_ragged_m and gemm_ragged_k");
  if (args->a.dtype != args->b.dtype &&
      !(kiln_dtype_in(args->a.dtype, KILN_FP8S) && kiln_dtype_in(args->b.dtype, KILN_FP8S)))
    return KILN_FAIL(KILN_INVALID, "a is %s but b is %s; their dtypes must agree", kiln_dtype_name(args->a.dtype),
                     kiln_dtype_name(args->b.dtype));
  if ((kiln_tensor_present(&args->bias_up) || kiln_tensor_present(&args->scale_b_up)) &&
      !kiln_tensor_present(&args->b_up))
    return KILN_FAIL(KILN_INVALID, "bias_up and scale_b_up need b_up");
  if (args->accumulates && (args->beta != 1 || !kiln_tensor_present(&args->c)))
    return KILN_FAIL(KILN_INVALID, "accumulates needs c, and a beta of 1");
  if (args->beta == 0) args->c = (kiln_tensor){0}; /* it may hold NaN, so no family is shown it */
  if ((kiln_tensor_present(&args->block_scale_a) || kiln_tensor_present(&args->block_scale_b)) &&
      !kiln_dtype_in(args->a.dtype, KILN_FP8S))
    return KILN_FAIL(KILN_INVALID, "block scales are for fp8, but a is %s", kiln_dtype_name(args->a.dtype));
  return check_epilogue(args);
}

double kiln_gemm_flops(const kiln_call *call) {
  const kiln_gemm_args *args = kiln_call_args(call);
  double batches = kiln_gemm_ragged(call) ? 1 : (double)call->size[GEMM_B];
  return (kiln_tensor_present(&args->b_up) ? 4.0 : 2.0) * batches * (double)call->size[M] * (double)call->size[N] *
         (double)call->size[K];
}

const kiln_operation kiln_gemm_operation = {
    .id = KILN_OP_GEMM,
    .name = "gemm",
    .summary = "activation(alpha * a @ b + bias) + beta * c",
    TABLES(kiln_gemm_args, dimensions, fields),
    .variants = variants,
    .check = kiln_gemm_check,
    .products = 1,
    .flops = kiln_gemm_flops,
};
