#include "layers/linear/table.h"

static int64_t hidden_width(const kiln_header *args, const int64_t *size) {
  return kiln_activated_width(((const kiln_mlp_args *)args)->activation, size[H]);
}

static int64_t saved_width(const kiln_header *args, const int64_t *size) {
  return kiln_activated_width(((const kiln_mlp_backward_args *)args)->activation, size[H]);
}

#define DIMENSIONS(width)                                                                                        \
  {                                                                                                              \
    [M] = {"M", .example = 16384, .run_time = true}, [K] = {"K", .example = 1024}, [H] = {"H", .example = 4096}, \
    [I] = {"I", .derive = (width)}, [N] = {                                                                      \
      "N",                                                                                                       \
      .example = 1024                                                                                            \
    }                                                                                                            \
  }

static const kiln_dimension dimensions[] = DIMENSIONS(hidden_width), backward_dimensions[] = DIMENSIONS(saved_width);

#define ARGS kiln_mlp_args
static const kiln_field fields[] = {
    {INPUT(x), TOKENS(K), ANY_FLOAT},
    {INPUT(weight1), WEIGHT(H, K), .like = AT(x)},
    {INPUT(weight2), WEIGHT(N, I), .like = AT(x)},
    {INPUT(bias1), .optional = true, .shape = {H}, ANY_FLOAT},
    {INPUT(bias2), .optional = true, .shape = {N}, ANY_FLOAT},
    {OUTPUT(out), TOKENS(N), ANY_FLOAT, .like = AT(x)},
    {OUTPUT(pre), .optional = true, TOKENS(H), ANY_FLOAT, .like = AT(x)},
    {OUTPUT(hidden), .optional = true, TOKENS(I), .like = AT(x)},
    {ACTIVATION},
};

#undef ARGS
#define ARGS kiln_mlp_backward_args
static const kiln_field backward_fields[] = {
    {INPUT(x), TOKENS(K), ANY_FLOAT},
    {INPUT(weight1), WEIGHT(H, K), .like = AT(x)},
    {INPUT(weight2), WEIGHT(N, I), .like = AT(x)},
    {INPUT(pre), TOKENS(H), ANY_FLOAT},
    {INPUT(hidden), TOKENS(I), .like = AT(x)},
    {INPUT(grad_out), TOKENS(N), .like = AT(x)},
    {OUTPUT(grad_x), .optional = true, TOKENS(K), ANY_FLOAT, .like = AT(x)},
    {OUTPUT(grad_weight1), .optional = true, .shape = {H, K}, ANY_FLOAT, .like = AT(x)},
    {OUTPUT(grad_weight2), .optional = true, .shape = {N, I}, ANY_FLOAT, .like = AT(x)},
    {OUTPUT(grad_bias1), .optional = true, .shape = {H}, ANY_FLOAT, .like = AT(x)},
    {OUTPUT(grad_bias2), .optional = true, .shape = {N}, ANY_FLOAT, .like = AT(x)},
    {ACTIVATION},
};

static kiln_status check(kiln_call *call) {
  const kiln_mlp_args *args = kiln_call_args(call);
  return kiln_check_halves(args->activation, call->size[H]);
}

static kiln_status check_backward(kiln_call *call) {
  const kiln_mlp_backward_args *args = kiln_call_args(call);
  return kiln_check_halves(args->activation, call->size[H]);
}

static double flops(const kiln_call *call) { return kiln_product_flops(call, H, K) + kiln_product_flops(call, N, I); }

static double backward_flops(const kiln_call *call) {
  const kiln_mlp_backward_args *args = kiln_call_args(call);
  int first = kiln_tensor_present(&args->grad_x) + kiln_tensor_present(&args->grad_weight1);
  int second = (first || kiln_tensor_present(&args->grad_bias1)) + kiln_tensor_present(&args->grad_weight2);
  return first * kiln_product_flops(call, H, K) + second * kiln_product_flops(call, N, I);
}

static const char *const backward_variants[] = {"grad_x=dense grad_weight1=dense grad_weight2=dense", "grad_x=dense",
                                                NULL};

const kiln_operation kiln_mlp_operation = {
    .id = KILN_OP_MLP,
    .name = "mlp",
    .summary = "two linear layers with an activation between them",
    TABLES(kiln_mlp_args, dimensions, fields),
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
