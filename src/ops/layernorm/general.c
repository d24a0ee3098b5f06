#include "ops/layernorm/layernorm.h"
#include "ops/layernorm/params.cuh"
#include "ops/layout.h"

enum { THREADS = 128 };

static int64_t tile(const void *config, int dimension) {
  (void)config;
  return dimension == LAYERNORM_N ? THREADS : 0;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_layernorm_args *args = kiln_call_args(call);
  layernorm_general_params params = {.x = kiln_strided_rows(&args->x),
                                     .weight = kiln_strided_rows(&args->weight),
                                     .bias = kiln_strided_rows(&args->bias),
                                     .residual = kiln_strided_rows(&args->residual),
                                     .out = kiln_strided_rows(&args->out),
                                     .sum = kiln_strided_rows(&args->sum),
                                     .mask = args->mask.data,
                                     .mask_layout = kiln_strided(&args->mask, args->mask.rank),
                                     .rows = call->size[LAYERNORM_ROWS],
                                     .width = call->size[LAYERNORM_N],
                                     .eps = (float)args->eps};
  kiln_kernel_spec kernel = {.file = "ops/layernorm/general.cu",
                             .entry = "layernorm_general",
                             .threads = THREADS,
                             .shared_bytes = 2 * THREADS / WARP * (int)sizeof(float),
                             .starts_early = true,
                             .defines = {KILN_LAYERNORM_DEFINES(args)}};
  return kiln_job_launch(job, &kernel, kiln_looping_blocks(call, params.rows), &params);
}

const kiln_family kiln_layernorm_general = {.name = "layernorm_general",
                                            .operation = &kiln_layernorm_operation,
                                            .tier = KILN_TIER_GENERAL,
                                            .declines = kiln_layernorm_declines,
                                            .tile = tile,
                                            .run = run};
