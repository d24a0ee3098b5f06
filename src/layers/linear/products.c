/* Linear layers as child calls. The activation runs in the epilogue of the product before it, and in an MLP its
 * derivative runs in that of the backward product after it. */
#include "layers/gates.h"
#include "layers/linear/linear.h"
#include "layers/tokens.h"
#include "ops/activation/activation.h"
#include "ops/column_sum/column_sum.h"
#include "ops/repack.h"

/* ---- Steps ---- */

/* Rows are padded to 16 bytes, so that any width can be read in place. */
static kiln_tensor scratch_tokens(kiln_job *job, const kiln_call *call, int dtype, int dimension) {
  kiln_tensor like = {.rank = 2, .shape = {call->size[LINEAR_M], call->size[dimension]}};
  return kiln_mappable_scratch(job, &like, (kiln_dtype)dtype);
}

static kiln_tensor transposed(kiln_tensor matrix) { return kiln_tensor_transpose(matrix, 0, 1); }

typedef struct {
  kiln_tensor weight, bias; /* or their gradients */
} layer;

static const layer no_layer;

/* `up` is absent, unless a gated layer's halves are kept apart. */
static kiln_status apply(kiln_job *job, kiln_tensor x, layer own, layer up, int32_t activation, kiln_tensor pre,
                         kiln_tensor out) {
  kiln_halves weight = kiln_halves_of(transposed(own.weight), activation, false);
  kiln_halves bias = kiln_halves_of(own.bias, activation, false);
  if (kiln_tensor_present(&up.weight))
    weight = (kiln_halves){transposed(own.weight), transposed(up.weight)}, bias = (kiln_halves){own.bias, up.bias};
  kiln_gemm_args gemm = kiln_product_of(x, weight.gate, out);
  gemm.b_up = weight.up, gemm.bias = bias.gate, gemm.bias_up = bias.up;
  kiln_fuse_activation(&gemm, activation, kiln_halves_of(pre, activation, false));
  return kiln_job_multiply(job, &gemm);
}

static kiln_status differentiate_layer(kiln_job *job, kiln_tensor x, kiln_tensor grad_pre, layer gradients) {
  if (kiln_tensor_present(&gradients.bias)) KILN_TRY(kiln_job_column_sum(job, grad_pre, gradients.bias));
  kiln_gemm_args gemm = kiln_product_of(transposed(grad_pre), x, gradients.weight);
  gemm.k_varies = true;
  return kiln_job_multiply(job, &gemm);
}

static kiln_status differentiate_input(kiln_job *job, kiln_tensor grad_pre, kiln_tensor weight,
                                       const kiln_tensor *grad_x) {
  kiln_tokens out = kiln_tokens_of(job, grad_x);
  kiln_gemm_args gemm = kiln_product_of(grad_pre, weight, out.matrix);
  KILN_TRY(kiln_job_multiply(job, &gemm));
  return kiln_tokens_deliver(job, &out);
}

/* The same two steps for a first layer whose halves are kept apart. */
static kiln_status differentiate_halves(kiln_job *job, const kiln_call *call, kiln_tensor x, kiln_halves grad_pre) {
  const kiln_mlp_backward_args *args = kiln_call_args(call);
  KILN_TRY(differentiate_layer(job, x, grad_pre.gate, (layer){args->grad_weight1, args->grad_bias1}));
  KILN_TRY(differentiate_layer(job, x, grad_pre.up, (layer){args->grad_weight_up, args->grad_bias_up}));
  kiln_tokens out = kiln_tokens_of(job, &args->grad_x);
  /* The first term may be rounded like x, but to nothing coarser. */
  bool coarser = kiln_dtype_in(out.matrix.dtype, KILN_HALVES) && out.matrix.dtype != x.dtype;
  kiln_tensor first = coarser ? scratch_tokens(job, call, KILN_FLOAT32, LINEAR_K) : out.matrix;
  kiln_gemm_args gemm = kiln_product_of(grad_pre.gate, args->weight1, first);
  KILN_TRY(kiln_job_multiply(job, &gemm));
  gemm = kiln_product_of(grad_pre.up, args->weight_up, out.matrix), gemm.c = first;
  KILN_TRY(kiln_job_multiply(job, &gemm));
  return kiln_tokens_deliver(job, &out);
}

/* ---- The operations ---- */

static kiln_status run_linear(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_linear_args *args = kiln_call_args(call);
  kiln_tokens out = kiln_tokens_of(job, &args->out), pre = kiln_tokens_of(job, &args->pre);
  kiln_tensor x;
  KILN_TRY(kiln_tokens_gather(job, &args->x, &x));
  KILN_TRY(apply(job, x, (layer){args->weight, args->bias}, no_layer, args->activation, pre.matrix, out.matrix));
  KILN_TRY(kiln_tokens_deliver(job, &pre));
  return kiln_tokens_deliver(job, &out);
}

static kiln_status run_linear_backward(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_linear_backward_args *args = kiln_call_args(call);
  kiln_tensor x, pre, grad_pre;
  KILN_TRY(kiln_tokens_gather(job, &args->x, &x));
  KILN_TRY(kiln_tokens_gather(job, &args->grad_out, &grad_pre));
  if (args->activation) {
    KILN_TRY(kiln_tokens_gather(job, &args->pre, &pre));
    kiln_activation_backward_args slope;
    kiln_operation_init(&kiln_activation_backward_operation, &slope.header, sizeof slope);
    slope.activation = args->activation, slope.grad_out = grad_pre;
    grad_pre = scratch_tokens(job, call, x.dtype, LINEAR_H);
    kiln_halves from = kiln_halves_of(pre, args->activation, false),
                to = kiln_halves_of(grad_pre, args->activation, false);
    slope.x = from.gate, slope.up = from.up, slope.grad_x = to.gate, slope.grad_up = to.up;
    KILN_TRY(kiln_job_call(job, &kiln_activation_backward_operation, &slope.header));
  }
  KILN_TRY(differentiate_layer(job, x, grad_pre, (layer){args->grad_weight, args->grad_bias}));
  return differentiate_input(job, grad_pre, args->weight, &args->grad_x);
}

static kiln_status run_mlp(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_mlp_args *args = kiln_call_args(call);
  kiln_tokens out = kiln_tokens_of(job, &args->out), pre = kiln_tokens_of(job, &args->pre);
  kiln_tokens hidden = kiln_tokens_of(job, &args->hidden);
  if (!kiln_tensor_present(&args->hidden)) hidden.matrix = scratch_tokens(job, call, args->x.dtype, LINEAR_I);
  kiln_tensor x;
  KILN_TRY(kiln_tokens_gather(job, &args->x, &x));
  KILN_TRY(apply(job, x, (layer){args->weight1, args->bias1}, (layer){args->weight_up, args->bias_up}, args->activation,
                 pre.matrix, hidden.matrix));
  KILN_TRY(apply(job, hidden.matrix, (layer){args->weight2, args->bias2}, no_layer, KILN_NO_ACTIVATION,
                 (kiln_tensor){0}, out.matrix));
  KILN_TRY(kiln_tokens_deliver(job, &pre));
  KILN_TRY(kiln_tokens_deliver(job, &hidden));
  return kiln_tokens_deliver(job, &out);
}

static kiln_status run_mlp_backward(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_mlp_backward_args *args = kiln_call_args(call);
  kiln_tensor x, pre, hidden, grad_out;
  KILN_TRY(kiln_tokens_gather(job, &args->hidden, &hidden));
  KILN_TRY(kiln_tokens_gather(job, &args->grad_out, &grad_out));
  KILN_TRY(differentiate_layer(job, hidden, grad_out, (layer){args->grad_weight2, args->grad_bias2}));
  if (!kiln_mlp_wants_first_layer(args)) return KILN_OK;

  KILN_TRY(kiln_tokens_gather(job, &args->x, &x));
  KILN_TRY(kiln_tokens_gather(job, &args->pre, &pre));
  kiln_tensor grad_pre = scratch_tokens(job, call, x.dtype, LINEAR_P);
  kiln_halves halves = kiln_halves_of(grad_pre, args->activation, false);
  kiln_gemm_args gemm = kiln_product_of(grad_out, args->weight2, grad_pre);
  kiln_fuse_slope(&gemm, args->activation, kiln_halves_of(pre, args->activation, false), halves);
  KILN_TRY(kiln_job_multiply(job, &gemm));
  if (kiln_tensor_present(&args->weight_up)) return differentiate_halves(job, call, x, halves);
  KILN_TRY(differentiate_layer(job, x, grad_pre, (layer){args->grad_weight1, args->grad_bias1}));
  return differentiate_input(job, grad_pre, args->weight1, &args->grad_x);
}

KILN_PRODUCT_FAMILIES(linear);
KILN_PRODUCT_FAMILIES(linear_backward);
KILN_PRODUCT_FAMILIES(mlp);
KILN_PRODUCT_FAMILIES(mlp_backward);
