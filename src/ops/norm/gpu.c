#include "ops/norm/norm.h"
#include "ops/norm/params.cuh"
#include "ops/rows/family.h"

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  const kiln_norm_args *args = kiln_call_args(call);
  norm_params params = {.eps = (float)args->eps, .weight_offset = (float)args->weight_offset};
  kiln_kernel_spec kernel = {
      .file = "ops/norm/forward.cu", .entry = "norm_forward", .defines = {{"CENTRES", kiln_norm_centres(call)}}};
  return kiln_rows_launch(job, call, config, kernel, &params, &params.rows);
}

static kiln_status run_backward(kiln_job *job, const kiln_call *call, const void *config) {
  const kiln_norm_backward_args *args = kiln_call_args(call);
  norm_params params = {.weight_offset = (float)args->weight_offset};
  kiln_kernel_spec kernel = {.file = "ops/norm/backward.cu", .entry = "norm_backward"};
  return kiln_rows_launch(job, call, config, kernel, &params, &params.rows);
}

KILN_ROW_FAMILIES(layernorm, kiln_rows_holding, run);
KILN_ROW_FAMILIES(rmsnorm, kiln_rows_holding, run);
KILN_ROW_FAMILIES(layernorm_backward, kiln_rows_summing, run_backward);
KILN_ROW_FAMILIES(rmsnorm_backward, kiln_rows_summing, run_backward);
