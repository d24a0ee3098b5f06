#include "layers/moe/experts.h"

#include "layers/tokens.h"
#include "ops/gemm/gemm.h"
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

kiln_status kiln_project_up(kiln_job *job, const kiln_sorted_rows *rows, kiln_tensor x, const kiln_up_projection *up,
                            kiln_tensor out) {
  kiln_gemm_args gemm = ragged_product(&kiln_gemm_ragged_m_operation, rows, x, up->weights.gate, out);
  gemm.indices = rows->tokens, gemm.b_up = up->weights.up, gemm.bias = up->bias.gate, gemm.bias_up = up->bias.up;
  kiln_epilogue_texts texts;
  kiln_fuse_activation(&gemm, &texts, up->activation, up->pre, rows->weights);
  return kiln_job_call(job, &kiln_gemm_ragged_m_operation, &gemm.header);
}

kiln_status kiln_project_slope(kiln_job *job, const kiln_sorted_rows *rows, kiln_tensor grad_out,
                               const kiln_experts *experts, kiln_slope slope) {
  kiln_gemm_args gemm =
      ragged_product(&kiln_gemm_ragged_m_operation, rows, grad_out, experts->down, slope.grad_pre.gate);
  gemm.indices = rows->tokens, slope.scales = rows->weights;
  kiln_epilogue_texts texts;
  kiln_fuse_slope(&gemm, &texts, experts->activation, &slope);
  return kiln_job_call(job, &kiln_gemm_ragged_m_operation, &gemm.header);
}

/* ---- The MLP. A row's weight goes into `hidden`, so a token's result, and its gradient, is a plain sum of rows. ----
 */

kiln_status kiln_experts_forward(kiln_job *job, const kiln_sorted_rows *rows, const kiln_experts *experts,
                                 kiln_tensor x, kiln_kept kept, kiln_tensor out) {
  if (!kiln_tensor_present(&kept.hidden)) kept.hidden = kiln_rows_scratch(job, rows, x.dtype, experts->down.shape[2]);
  kiln_up_projection up = {.weights =
                               kiln_halves_of(kiln_each_transposed(experts->gate_up), experts->activation, false),
                           .pre = kiln_halves_of(kept.pre, experts->activation, false),
                           .activation = experts->activation};
  KILN_TRY(kiln_readable_matrix(job, &x, &x));
  KILN_TRY(kiln_project_up(job, rows, x, &up, kept.hidden));
  return kiln_project(job, rows, kept.hidden, kiln_each_transposed(experts->down), out);
}

kiln_status kiln_experts_backward(kiln_job *job, const kiln_sorted_rows *rows, const kiln_experts *experts,
                                  const kiln_experts_gradients *pass) {
  kiln_tensor grad_out, x;
  KILN_TRY(kiln_readable_matrix(job, &pass->grad_out, &grad_out));
  KILN_TRY(kiln_project_across(job, rows, grad_out, pass->kept.hidden, pass->grad_down));
  if (!kiln_tensor_present(&pass->grad_gate_up) && !kiln_tensor_present(&pass->grad_rows) &&
      !kiln_tensor_present(&pass->products))
    return KILN_OK;

  kiln_tensor grad_pre = kiln_rows_scratch(job, rows, grad_out.dtype, experts->gate_up.shape[1]);
  kiln_slope slope = {.pre = kiln_halves_of(pass->kept.pre, experts->activation, false),
                      .grad_pre = kiln_halves_of(grad_pre, experts->activation, false),
                      .products = pass->products};
  KILN_TRY(kiln_project_slope(job, rows, grad_out, experts, slope));
  KILN_TRY(kiln_readable_matrix(job, &pass->x, &x));
  /* Only the first operand can be gathered; otherwise it is the one that leaves the result untransposed. */
  if (kiln_tensor_present(&rows->tokens))
    KILN_TRY(kiln_project_across(job, rows, x, grad_pre, kiln_each_transposed(pass->grad_gate_up)));
  else
    KILN_TRY(kiln_project_across(job, rows, grad_pre, x, pass->grad_gate_up));
  return kiln_project(job, rows, grad_pre, experts->gate_up, pass->grad_rows);
}
