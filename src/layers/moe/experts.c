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

kiln_status kiln_project_tokens(kiln_job *job, const kiln_sorted_rows *rows, kiln_tensor x, const kiln_projection *up,
                                kiln_tensor out) {
  kiln_gemm_args gemm = ragged_product(&kiln_gemm_ragged_m_operation, rows, x, up->weights.gate, out);
  gemm.indices = rows->tokens, gemm.b_up = up->weights.up, gemm.bias = up->bias.gate, gemm.bias_up = up->bias.up;
  kiln_fuse_activation(&gemm, up->activation, up->pre);
  return kiln_job_call(job, &kiln_gemm_ragged_m_operation, &gemm.header);
}

/* ---- The MLP ---- */

kiln_status kiln_experts_forward(kiln_job *job, const kiln_sorted_rows *rows, const kiln_experts *experts,
                                 kiln_tensor x, kiln_tensor pre, kiln_tensor out) {
  kiln_tensor hidden = kiln_rows_scratch(job, rows, x.dtype, experts->down.shape[2]);
  kiln_projection up = {.weights = kiln_halves_of(kiln_each_transposed(experts->gate_up), experts->activation, false),
                        .pre = kiln_halves_of(pre, experts->activation, false),
                        .activation = experts->activation};
  KILN_TRY(kiln_readable_matrix(job, &x, &x));
  KILN_TRY(kiln_project_tokens(job, rows, x, &up, hidden));
  return kiln_project(job, rows, hidden, kiln_each_transposed(experts->down), out);
}

/* The derivative has a kernel of its own. In an epilogue, its two loads and four stores would hold up the tensor cores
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
  KILN_TRY(kiln_project_tokens(job, rows, grad_out, &(kiln_projection){.weights = {experts->down}}, slope.grad_out));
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
