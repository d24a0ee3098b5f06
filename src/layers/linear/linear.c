#include "layers/linear/table.h"

static int64_t out_width(const kiln_header *args, const int64_t *size) {
  return kiln_activated_width(((const kiln_linear_args *)args)->activation, size[H]);
}

static int64_t grad_out_width(const kiln_header *args, const int64_t *size) {
  return kiln_activated_width(((const kiln_linear_backward_args *)args)->activation, size[H]);
}

#define DIMENSIONS(width)                                                                                       \
  {                                                                                                             \
    [M] = {"M", .example = 8192, .run_time = true}, [K] = {"K", .example = 4096}, [H] = {"H", .example = 4096}, \
    [I] = {                                                                                                     \
      "I",                                                                                                      \
      .derive = (width)                                                                                         \
    }                                                                                                           \
  }

static const kiln_dimension dimensions[] = DIMENSIONS(out_width), backward_dimensions[] = DIMENSIONS(grad_out_width);

#define ARGS kiln_linear_args
static const kiln_field fields[] = {
    {INPUT(x), TOKENS(K), ANY_FLOAT},
    {INPUT(weight), WEIGHT(H, K), .like = AT(x)},
    {INPUT(bias), .optional = true, .shape = {H}, ANY_FLOAT},
    {OUTPUT(out), TOKENS(I), ANY_FLOAT, .like = AT(x)},
    {OUTPUT(pre), .optional = true, TOKENS(H), ANY_FLOAT, .like = AT(x)},
    {ACTIVATION},
};

#undef ARGS
#define ARGS kiln_linear_backward_args
static const kiln_field backward_fields[] = {
    {INPUT(x), TOKENS(K), ANY_FLOAT},
    {INPUT(weight), WEIGHT(H, K), .like = AT(x)},
    {INPUT(pre), .optional = true, TOKENS(H), ANY_FLOAT},
    {INPUT(grad_out), TOKENS(I), .like = AT(x)},
    {OUTPUT(grad_x), .optional = true, TOKENS(K), ANY_FLOAT, .like = AT(x)},
    {OUTPUT(grad_weight), .optional = true, .shape = {H, K}, ANY_FLOAT, .like = AT(x)},
    {OUTPUT(grad_bias), .optional = true, .shape = {H}, ANY_FLOAT, .like = AT(x)},
    {ACTIVATION},
};

static kiln_status check(kiln_call *call) {
  const kiln_linear_args *args = kiln_call_args(call);
  return kiln_check_halves(args->activation, call->size[H]);
}

static kiln_status check_backward(kiln_call *call) {
  const kiln_linear_backward_args *args = kiln_call_args(call);
  if (args->activation && !kiln_tensor_present(&args->pre))
    return KILN_FAIL(KILN_INVALID, "the gradient of %s needs pre", kiln_activation_and_gate_names[args->activation]);
  return kiln_check_halves(args->activation, call->size[H]);
}

static double flops(const kiln_call *call) { return kiln_product_flops(call, H, K); }

static double backward_flops(const kiln_call *call) {
  const kiln_linear_backward_args *args = kiln_call_args(call);
  return (kiln_tensor_present(&args->grad_x) + kiln_tensor_present(&args->grad_weight)) * flops(call);
}

static const char *const backward_variants[] = {"grad_x=dense grad_weight=dense",
                                                "grad_x=dense pre=dense grad_bias=dense", NULL};

const kiln_operation kiln_linear_operation = {
    .id = KILN_OP_LINEAR,
    .name = "linear",
    .summary = "activation(x @ weight' + bias)",
    TABLES(kiln_linear_args, dimensions, fields),
    .check = check,
    .products = 1,
    .stepwise = true,
    .flops = flops,
};

const kiln_operation kiln_linear_backward_operation = {
    .id = KILN_OP_LINEAR_BACKWARD,
    .name = "linear_backward",
    .summary = "the gradients of linear",
    TABLES(kiln_linear_backward_args, backward_dimensions, backward_fields),
    .variants = backward_variants,
    .check = check_backward,
    .products = 1,
    .stepwise = true,
    .flops = backward_flops,
};
