#include "base/integer.h"
#include "ops/add/add.h"
#include "ops/add/params.cuh"
#include "ops/layout.h"

typedef struct {
  int threads, vectors;
} knobs;

static const knobs configs[] = {{256, 1}, {128, 1}, {128, 2}, {512, 1}, {256, 2}, {1024, 1}, {256, 4}};

static int64_t tile_bytes(const knobs *k) { return 16LL * k->threads * k->vectors; }

static int64_t tile(const void *config, int dimension) { return dimension == ADD_N ? tile_bytes(config) / 2 : 0; }

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  const knobs *k = config;
  const kiln_add_args *args = kiln_call_args(call);
  add_vector_params params = {args->a.data, args->b.data, args->out.data, call->size[ADD_N]};
  kiln_kernel_spec kernel = {.file = "ops/add/vector.cu",
                             .entry = "add_vector",
                             .threads = k->threads,
                             .starts_early = true,
                             .defines = {{"DTYPE", args->a.dtype}, {"VECTORS", k->vectors}}};
  return kiln_job_launch(job, &kernel, kiln_ceil_div((int64_t)kiln_tensor_bytes(&args->a), tile_bytes(k)), &params);
}

const kiln_family kiln_add_vector = {
    .name = "add_vector",
    .operation = &kiln_add_operation,
    .tier = KILN_TIER_TUNED,
    .knobs = {"threads", "vectors"},
    .configs = configs,
    .config_count = KILN_COUNT(configs),
    .declines = kiln_declines_unless_flat,
    .estimate = kiln_estimate_streaming,
    .tile = tile,
    .run = run,
};
