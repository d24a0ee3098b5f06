#include "layers/tokens.h"

#include "ops/convert/convert.h"
#include "ops/gemm/gemm.h"

kiln_tokens kiln_tokens_of(kiln_job *job, const kiln_tensor *tensor) {
  kiln_tokens view = {.given = *tensor};
  if (!kiln_tensor_present(tensor)) return view;
  int last = tensor->rank - 1;
  int64_t rows = 1, pitch = 0;
  for (int axis = 0; axis < last; axis++) rows *= tensor->shape[axis];
  if (!kiln_tensor_pitch(tensor, last, &pitch)) {
    view.copy = kiln_job_scratch(job, tensor->dtype, tensor->rank, tensor->shape);
    tensor = &view.copy, pitch = tensor->shape[last];
  }
  view.matrix =
      kiln_tensor_view(tensor->data, tensor->dtype, tensor->device, 2, (int64_t[]){rows, tensor->shape[last]});
  view.matrix.strides[0] = pitch, view.matrix.strides[1] = tensor->strides[last];
  return view;
}

kiln_status kiln_tokens_deliver(kiln_job *job, const kiln_tokens *output) {
  return kiln_tensor_present(&output->copy) ? kiln_job_convert(job, output->copy, output->given) : KILN_OK;
}

kiln_status kiln_tokens_gather(kiln_job *job, const kiln_tensor *input, kiln_tensor *matrix) {
  kiln_tokens view = kiln_tokens_of(job, input);
  *matrix = view.matrix;
  return kiln_tensor_present(&view.copy) ? kiln_job_convert(job, view.given, view.copy) : KILN_OK;
}

kiln_gemm_args kiln_product_of(kiln_tensor a, kiln_tensor b, kiln_tensor out) {
  kiln_gemm_args gemm;
  kiln_operation_init(&kiln_gemm_operation, &gemm.header, sizeof gemm);
  gemm.a = a, gemm.b = b, gemm.out = out;
  return gemm;
}

kiln_status kiln_job_multiply(kiln_job *job, const kiln_gemm_args *gemm) {
  return kiln_tensor_present(&gemm->out) ? kiln_job_call(job, &kiln_gemm_operation, &gemm->header) : KILN_OK;
}
