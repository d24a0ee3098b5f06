#include "ops/activation.h"
#include "ops/activation/activation.h"
#include "ops/rows/family.h"

static kiln_define activation_define(int32_t activation) {
  return (kiln_define){"ACTIVATION", kiln_activation_of_gate((kiln_activation)activation)};
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  const kiln_activation_args *args = kiln_call_args(call);
  row_params params = {0};
  kiln_kernel_spec kernel = {.file = "ops/activation/forward.cu",
                             .entry = "activation_forward",
                             .defines = {activation_define(args->activation)}};
  return kiln_rows_launch(job, call, config, kernel, &params, &params);
}

static kiln_status run_backward(kiln_job *job, const kiln_call *call, const void *config) {
  const kiln_activation_backward_args *args = kiln_call_args(call);
  row_params params = {0};
  kiln_kernel_spec kernel = {.file = "ops/activation/backward.cu",
                             .entry = "activation_backward",
                             .defines = {activation_define(args->activation)}};
  return kiln_rows_launch(job, call, config, kernel, &params, &params);
}

KILN_ROW_FAMILIES(activation, kiln_rows_mapping, run);
KILN_ROW_FAMILIES(activation_backward, kiln_rows_mapping, run_backward);
