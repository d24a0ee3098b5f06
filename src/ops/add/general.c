#include "base/integer.h"
#include "ops/add/add.h"
#include "ops/add/params.cuh"
#include "ops/layout.h"

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_add_args *args = kiln_call_args(call);
  int rank = args->a.rank;
  add_general_params params = {.flat = {args->a.data, args->b.data, args->out.data, call->size[ADD_N]},
                               .a = kiln_strided(&args->a, rank),
                               .b = kiln_strided(&args->b, rank),
                               .out = kiln_strided(&args->out, rank)};
  kiln_kernel_spec kernel = {.file = "ops/add/general.cu",
                             .entry = "add_general",
                             .threads = 256,
                             .starts_early = true,
                             .defines = {{"DTYPE", args->a.dtype}}};
  return kiln_job_launch(job, &kernel, kiln_looping_blocks(call, kiln_ceil_div(params.flat.count, kernel.threads)),
                         &params);
}

const kiln_family kiln_add_general = {
    .name = "add_general", .operation = &kiln_add_operation, .tier = KILN_TIER_GENERAL, .run = run};
