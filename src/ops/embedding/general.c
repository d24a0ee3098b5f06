#include "ops/embedding/embedding.h"
#include "ops/embedding/params.cuh"
#include "ops/layout.h"

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_embedding_args *args = kiln_call_args(call);
  embedding_params params = {.ids = args->ids.data,
                             .id_layout = kiln_strided(&args->ids, args->ids.rank),
                             .type_ids = args->type_ids.data,
                             .type_layout = kiln_strided(&args->type_ids, args->type_ids.rank),
                             .weight = kiln_strided_rows(&args->weight),
                             .position_weight = kiln_strided_rows(&args->position_weight),
                             .type_weight = kiln_strided_rows(&args->type_weight),
                             .out = kiln_strided_rows(&args->out),
                             .tokens = call->size[EMBEDDING_B] * call->size[EMBEDDING_S],
                             .length = call->size[EMBEDDING_S],
                             .width = call->size[EMBEDDING_D],
                             .vocabulary = call->size[EMBEDDING_V],
                             .types = call->size[EMBEDDING_T]};
  kiln_kernel_spec kernel = {.file = "ops/embedding/general.cu",
                             .entry = "embedding_general",
                             .threads = 128,
                             .starts_early = true,
                             .defines = {{"ID_DTYPE", args->ids.dtype},
                                         {"TYPE_DTYPE", args->type_ids.dtype},
                                         {"TYPES", kiln_tensor_present(&args->type_weight)},
                                         {"DTYPE", args->weight.dtype},
                                         {"OUT_DTYPE", args->out.dtype},
                                         {"POSITIONS", kiln_tensor_present(&args->position_weight)}}};
  return kiln_job_launch(job, &kernel, kiln_looping_blocks(call, params.tokens), &params);
}

const kiln_family kiln_embedding_general = {
    .name = "embedding_general", .operation = &kiln_embedding_operation, .tier = KILN_TIER_GENERAL, .run = run};
