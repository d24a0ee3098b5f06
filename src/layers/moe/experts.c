#include "layers/moe/experts.h"

#include "layers/gates.h"
#include "layers/tokens.h"
#include "ops/gemm/gemm.h"
#include "ops/moe_activation/activation.h"
#include "ops/repack.h"

kiln_tensor kiln_rows_scratch(kiln_job *job, const kiln_sorted_rows *rows, int dtype, int64_t width) {
  return kiln_mappable_scratch(job, &(kiln_tensor){.rank = 2, .shape = {rows->count, width}}, (kiln_dtype)dtype);
}

kiln_status kiln_readable_matrix(kiln_job *job, const kiln_tensor *input, kiln_tensor *matrix) {
  if (input->device == KILN_CPU || kiln_tensor_vectorizable(input, input->rank - 1))
    return kiln_tokens_gather(job, input, matrix);
  kiln_tensor copy = kiln_mappable_scratch(job, input, (kiln_dtype)input->dtype);
  KILN_TRY(kiln_job_convert(job, *input, copy));
  return kiln_tokens_gather(job, &copy, matrix);
}

/* ---- Products ---- */

static kiln_gemm_args ragged_product(const kiln_operation *operation, const kiln_sorted_rows *rows, kiln_tensor a,
                                     kiln_tensor b, kiln_tensor out) {
  kiln_gemm_args gemm;
  kiln_operation_init(operation, &gemm.header, sizeof gemm);
  gemm.a = a, gemm.b = b, gemm.out = out, gemm.offsets = rows->offsets;
  return gemm;
}

kiln_status kiln_project(kiln_job *job, const kiln_sorted_rows *rows, kiln_tensor x, kiln_tensor weights,
                         kiln_tensor out) {
  if (!kiln_tensor_present(&out)) return KILN_OK;
  kiln_gemm_args gemm = ragged_product(&kiln_gemm_ragged_m_operation, rows, x, weights, out);
  return kiln_job_call(job, &kiln_gemm_ragged_m_operation, &gemm.header);
}

kiln_status kiln_project_across(kiln_job *job, const kiln_sorted_rows *rows, kiln_tensor a, kiln_tensor b,
                                kiln_tensor out) {
  if (!kiln_tensor_present(&out)) return KILN_OK;
  kiln_gemm_args gemm = ragged_product(&kiln_gemm_ragged_k_operation, rows, kiln_tensor_transpose(a, 0, 1), b, out);
  gemm.indices = rows->tokens;
  return kiln_job_call(job, &kiln_gemm_ragged_k_operation, &gemm.header);
}

kiln_status kiln_project_tokens(kiln_job *job, const kiln_sorted_rows *rows, kiln_tensor x, kiln_tensor weights,
                                kiln_tensor out) {
  kiln_gemm_args gemm = ragged_product(&kiln_gemm_ragged_m_operation, rows, x, weights, out);
  gemm.indices = rows->tokens;
  return kiln_job_call(job, &kiln_gemm_ragged_m_operation, &gemm.header);
}

/* The activation runs in the product's epilogue, unless gates are to be kept as well. Storing three results there
 * holds up the tensor cores for longer than a kernel afterwards takes. */
kiln_status kiln_project_up(kiln_job *job, const kiln_sorted_rows *rows, kiln_tensor x, const kiln_up_projection *up,
                            kiln_tensor out) {
  KILN_TRY(kiln_readable_matrix(job, &x, &x));
  kiln_gemm_args gemm = ragged_product(&kiln_gemm_ragged_m_operation, rows, x, kiln_each_transposed(up->weights), out);
  gemm.indices = rows->tokens;
  if (!kiln_activation_gated((kiln_activation)up->activation) || !kiln_tensor_present(&up->pre)) {
    kiln_halves weights = kiln_halves_of(gemm.b, up->activation, up->layout == KILN_INTERLEAVED);
    kiln_halves bias = kiln_halves_of(up->bias, up->activation, up->layout == KILN_INTERLEAVED);
    gemm.b = weights.gate, gemm.b_up = weights.up, gemm.bias = bias.gate, gemm.bias_up = bias.up;
    kiln_fuse_activation(&gemm, up->activation, (kiln_halves){.gate = up->pre});
    return kiln_job_call(job, &kiln_gemm_ragged_m_operation, &gemm.header);
  }

  kiln_moe_activation_args after;
  kiln_operation_init(&kiln_moe_activation_operation, &after.header, sizeof after);
  after.pre = up->pre, after.out = out, after.activation = up->activation, after.gate_up_layout = up->layout;
  if (up->layout != up->pre_layout) {
    after.pre = kiln_rows_scratch(job, rows, up->pre.dtype, up->pre.shape[1]);
    after.interleaved = up->pre;
  }
  gemm.bias = up->bias, gemm.out = after.pre;
  KILN_TRY(kiln_job_call(job, &kiln_gemm_ragged_m_operation, &gemm.header));
  return kiln_job_call(job, &kiln_moe_activation_operation, &after.header);
}

/* ---- The MLP ---- */

kiln_status kiln_experts_forward(kiln_job *job, const kiln_sorted_rows *rows, const kiln_experts *experts,
                                 kiln_tensor x, kiln_tensor pre, kiln_tensor out) {
  kiln_tensor hidden = kiln_rows_scratch(job, rows, x.dtype, experts->down.shape[2]);
  kiln_up_projection up = {.weights = experts->gate_up, .pre = pre, .activation = experts->activation};
  KILN_TRY(kiln_project_up(job, rows, x, &up, hidden));
  return kiln_project(job, rows, hidden, kiln_each_transposed(experts->down), out);
}

/* The derivative has a kernel of its own. In an epilogue, its loads and stores hold up the tensor cores
 * for longer than that takes. */
kiln_status kiln_experts_backward(kiln_job *job, const kiln_sorted_rows *rows, const kiln_experts *experts,
                                  const kiln_experts_gradients *pass) {
  kiln_tensor grad_out, x;
  KILN_TRY(kiln_readable_matrix(job, &pass->grad_out, &grad_out));
  kiln_moe_activation_backward_args slope;
  kiln_operation_init(&kiln_moe_activation_backward_operation, &slope.header, sizeof slope);
  slope.pre = pass->pre, slope.activation = experts->activation;
  slope.router_weights = rows->weights, slope.grad_router_weights = pass->grad_weights;
  slope.grad_out = kiln_rows_scratch(job, rows, grad_out.dtype, experts->down.shape[2]);
  slope.grad_pre = kiln_rows_scratch(job, rows, grad_out.dtype, experts->gate_up.shape[1]);
  if (kiln_tensor_present(&pass->grad_down))
    slope.weighted_postact = kiln_rows_scratch(job, rows, grad_out.dtype, experts->down.shape[2]);
  KILN_TRY(kiln_project_tokens(job, rows, grad_out, experts->down, slope.grad_out));
  KILN_TRY(kiln_job_call(job, &kiln_moe_activation_backward_operation, &slope.header));
  KILN_TRY(kiln_project_across(job, rows, grad_out, slope.weighted_postact, pass->grad_down));

  KILN_TRY(kiln_readable_matrix(job, &pass->x, &x));
  /* Only the first operand can be gathered; otherwise it is the one that leaves the result untransposed. */
  if (kiln_tensor_present(&rows->tokens))
    KILN_TRY(kiln_project_across(job, rows, x, slope.grad_pre, kiln_each_transposed(pass->grad_gate_up)));
  else
    KILN_TRY(kiln_project_across(job, rows, slope.grad_pre, x, pass->grad_gate_up));
  return kiln_project(job, rows, slope.grad_pre, experts->gate_up, pass->grad_rows);
}
