#include "ops/rows/family.h"
#include "ops/softmax/softmax.h"

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  row_params params = {0};
  kiln_kernel_spec kernel = {.file = "ops/softmax/forward.cu", .entry = "softmax_forward"};
  return kiln_rows_launch(job, call, config, kernel, &params, &params);
}

static kiln_status run_backward(kiln_job *job, const kiln_call *call, const void *config) {
  row_params params = {0};
  kiln_kernel_spec kernel = {.file = "ops/softmax/backward.cu", .entry = "softmax_backward"};
  return kiln_rows_launch(job, call, config, kernel, &params, &params);
}

KILN_ROW_FAMILIES(softmax, kiln_rows_holding, run);
KILN_ROW_FAMILIES(softmax_backward, kiln_rows_holding, run_backward);
