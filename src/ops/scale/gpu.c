#include "ops/rows/family.h"
#include "ops/scale/params.cuh"
#include "ops/scale/scale.h"

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  const kiln_scale_args *args = kiln_call_args(call);
  scale_params params = {.factor = args->factor.data, .divisor = args->divisor.data};
  kiln_kernel_spec kernel = {.file = "ops/scale/forward.cu", .entry = "scale_forward"};
  return kiln_rows_launch(job, call, config, kernel, &params, &params.rows);
}

KILN_ROW_FAMILIES(scale, kiln_rows_mapping, run);
