#include "base/integer.h"
#include "ops/convert/convert.h"
#include "ops/convert/params.cuh"
#include "ops/layout.h"

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_convert_args *args = kiln_call_args(call);
  convert_general_params params = {.flat = {args->x.data, args->out.data, call->size[CONVERT_N]},
                                   .flags = args->mask.data,
                                   .mask = kiln_strided(&args->mask, args->mask.rank),
                                   .x = kiln_strided(&args->x, args->x.rank),
                                   .out = kiln_strided(&args->out, args->out.rank)};
  kiln_kernel_spec kernel = {.file = "ops/convert/general.cu",
                             .entry = "convert_general",
                             .threads = 256,
                             .starts_early = true,
                             .defines = {{"X_DTYPE", args->x.dtype}, {"OUT_DTYPE", args->out.dtype}}};
  return kiln_job_launch(job, &kernel, kiln_looping_blocks(call, kiln_ceil_div(params.flat.count, kernel.threads)),
                         &params);
}

const kiln_family kiln_convert_general = {
    .name = "convert_general", .operation = &kiln_convert_operation, .tier = KILN_TIER_GENERAL, .run = run};
