#include "layers/linear/table.h"

/* The columns of pre. */
static int64_t pre_width(const kiln_header *args, const int64_t *size) {
  return (1 + kiln_tensor_present(&((const kiln_mlp_args *)args)->weight_up)) * size[H];
}

static int64_t saved_pre_width(const kiln_header *args, const int64_t *size) {
  return (1 + kiln_tensor_present(&((const kiln_mlp_backward_args *)args)->weight_up)) * size[H];
}

static int64_t hidden_width(const kiln_header *args, const int64_t *size) {
  return kiln_activated_width(((const kiln_mlp_args *)args)->activation, pre_width(args, size));
}

static int64_t saved_width(const kiln_header *args, const int64_t *size) {
  return kiln_activated_width(((const kiln_mlp_backward_args *)args)->activation, saved_pre_width(args, size));
}

/* clang-format off */
#define DIMENSIONS(width, pre) {                                                                               \
    [M] = {"M", .example = 16384, .run_time = true}, [K] = {"K", .example = 1024}, [H] = {"H", .example = 4096}, \
    [I] = {"I", .derive = (width)}, [N] = {"N", .example = 1024}, [P] = {"P", .derive = (pre)}}
/* clang-format on */

static const kiln_dimension dimensions[] = DIMENSIONS(hidden_width, pre_width);
static const kiln_dimension backward_dimensions[] = DIMENSIONS(saved_width, saved_pre_width);

#define ARGS kiln_mlp_args
static const kiln_field fields[] = {
    {INPUT(x), TOKENS(K), ANY_FLOAT},
    {INPUT(weight1), WEIGHT(H, K), .like = AT(x)},
    {INPUT(weight2), WEIGHT(N, I), .like = AT(x)},
    {INPUT(bias1), .optional = true, .shape = {H}, ANY_FLOAT},
    {INPUT(bias2), .optional = true, .shape = {N}, ANY_FLOAT},
    {INPUT(weight_up), .optional = true, WEIGHT(H, K), .like = AT(x)},
    {INPUT(bias_up), .optional = true, .shape = {H}, ANY_FLOAT},
    {OUTPUT(out), TOKENS(N), ANY_FLOAT, .like = AT(x)},
    {OUTPUT(pre), .optional = true, TOKENS(P), ANY_FLOAT, .like = AT(x)},
    {OUTPUT(hidden), .optional = true, TOKENS(I), .like = AT(x)},
    {ACTIVATION},
};

#undef ARGS
#define ARGS kiln_mlp_backward_args
static const kiln_field backward_fields[] = {
    {INPUT(x), TOKENS(K), ANY_FLOAT},
    {INPUT(weight1), WEIGHT(H, K), .like = AT(x)},
    {INPUT(weight2), WEIGHT(N, I), .like = AT(x)},
    {INPUT(weight_up), .optional = true, WEIGHT(H, K), .like = AT(x)},
    {INPUT(pre), TOKENS(P), ANY_FLOAT},
    {INPUT(hidden), TOKENS(I), .like = AT(x)},
    {INPUT(grad_out), TOKENS(N), .like = AT(x)},
    {OUTPUT(grad_x), .optional = true, TOKENS(K), ANY_FLOAT, .like = AT(x)},
    {OUTPUT(grad_weight1), .optional = true, .shape = {H, K}, ANY_FLOAT, .like = AT(x)},
    {OUTPUT(grad_weight2), .optional = true, .shape = {N, I}, ANY_FLOAT, .like = AT(x)},
    {OUTPUT(grad_bias1), .optional = true, .shape = {H}, ANY_FLOAT, .like = AT(x)},
    {OUTPUT(grad_bias2), .optional = true, .shape = {N}, ANY_FLOAT, .like = AT(x)},
    {OUTPUT(grad_weight_up), .optional = true, .shape = {H, K}, ANY_FLOAT, .like = AT(x)},
    {OUTPUT(grad_bias_up), .optional = true, .shape = {H}, ANY_FLOAT, .like = AT(x)},
    {ACTIVATION},
};

/* `for_up` says whether the call has a tensor that makes sense only with weight_up. */
static kiln_status check_gates(const kiln_call *call, int32_t activation, const kiln_tensor *weight_up, bool for_up) {
  if (!kiln_tensor_present(weight_up))
    return for_up ? KILN_FAIL(KILN_INVALID, "bias_up, and the gradients of it and weight_up, need weight_up")
                  : kiln_check_halves(activation, call->size[H]);
  if (kiln_activation_gated((kiln_activation)activation)) return KILN_OK;
  return KILN_FAIL(KILN_INVALID, "the activation is %s; weight_up goes only with a gated one",
                   kiln_activation_and_gate_names[activation]);
}

static kiln_status check(kiln_call *call) {
  const kiln_mlp_args *args = kiln_call_args(call);
  return check_gates(call, args->activation, &args->weight_up, kiln_tensor_present(&args->bias_up));
}

static kiln_status check_backward(kiln_call *call) {
  const kiln_mlp_backward_args *args = kiln_call_args(call);
  bool for_up = kiln_tensor_present(&args->grad_weight_up) || kiln_tensor_present(&args->grad_bias_up);
  return check_gates(call, args->activation, &args->weight_up, for_up);
}

static double flops(const kiln_call *call) { return kiln_product_flops(call, P, K) + kiln_product_flops(call, N, I); }

static double backward_flops(const kiln_call *call) {
  const kiln_mlp_backward_args *args = kiln_call_args(call);
  int weights = kiln_tensor_present(&args->grad_weight1) + kiln_tensor_present(&args->grad_weight_up);
  int second = kiln_mlp_wants_first_layer(args) + kiln_tensor_present(&args->grad_weight2);
  return kiln_tensor_present(&args->grad_x) * kiln_product_flops(call, P, K) +
         weights * kiln_product_flops(call, H, K) + second * kiln_product_flops(call, N, I);
}

static const char *const variants[] = {"", "", "weight_up=dense activation=swiglu", NULL};
static const char *const backward_variants[] = {
    "grad_x=dense grad_weight1=dense grad_weight2=dense", "grad_x=dense",
    "weight_up=dense activation=swiglu grad_x=dense grad_weight1=dense grad_weight_up=dense", NULL};

const kiln_operation kiln_mlp_operation = {
    .id = KILN_OP_MLP,
    .name = "mlp",
    .summary = "two linear layers with an activation between them",
    TABLES(kiln_mlp_args, dimensions, fields),
    .variants = variants,
    .check = check,
    .products = 2,
    .stepwise = true,
    .flops = flops,
};

const kiln_operation kiln_mlp_backward_operation = {
    .id = KILN_OP_MLP_BACKWARD,
    .name = "mlp_backward",
    .summary = "the gradients of mlp",
    TABLES(kiln_mlp_backward_args, backward_dimensions, backward_fields),
    .variants = backward_variants,
    .check = check_backward,
    .products = 2,
    .stepwise = true,
    .flops = backward_flops,
};
