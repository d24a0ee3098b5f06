#include "base/integer.h"
#include "ops/embedding/embedding.h"
#include "ops/embedding/params.cuh"
#include "ops/layout.h"

enum { THREADS = 256 };

static embedding_table table_of(const kiln_tensor *tensor) {
  return (embedding_table){tensor->data, tensor->strides[0], tensor->strides[1]};
}

static int vector_length(const kiln_embedding_args *args) {
  const kiln_tensor *tensors[] = {&args->weight, &args->position_weight, &args->type_weight, &args->out};
  int vector = args->weight.dtype == KILN_FLOAT32 || args->out.dtype == KILN_FLOAT32 ? 4 : 8;
  for (int i = 0; i < KILN_COUNT(tensors); i++)
    if (kiln_tensor_present(tensors[i])) vector = kiln_widest_vector(tensors[i], vector);
  return vector;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)config;
  const kiln_embedding_args *args = kiln_call_args(call);
  embedding_params params = {.ids = args->ids.data,
                             .id_layout = kiln_strided(&args->ids, args->ids.rank),
                             .type_ids = args->type_ids.data,
                             .type_layout = kiln_strided(&args->type_ids, args->type_ids.rank),
                             .weight = table_of(&args->weight),
                             .position_weight = table_of(&args->position_weight),
                             .type_weight = table_of(&args->type_weight),
                             .out = kiln_strided_rows(&args->out),
                             .tokens = call->size[EMBEDDING_B] * call->size[EMBEDDING_S],
                             .length = call->size[EMBEDDING_S],
                             .width = call->size[EMBEDDING_D],
                             .vocabulary = call->size[EMBEDDING_V],
                             .types = call->size[EMBEDDING_T]};
  int vector = kiln_job_operator(job).family->tier == KILN_TIER_TUNED ? vector_length(args) : 1;
  int team = (int)kiln_min(kiln_round_up_power(kiln_max(params.width / vector, 1)), THREADS);
  kiln_kernel_spec kernel = {.file = "ops/embedding/vector.cu",
                             .entry = "embedding_look_up",
                             .threads = THREADS,
                             .starts_early = true,
                             .defines = {{"ID_DTYPE", args->ids.dtype},
                                         {"TYPE_DTYPE", args->type_ids.dtype},
                                         {"TYPES", kiln_tensor_present(&args->type_weight)},
                                         {"DTYPE", args->weight.dtype},
                                         {"OUT_DTYPE", args->out.dtype},
                                         {"POSITIONS", kiln_tensor_present(&args->position_weight)},
                                         {"VECTOR", vector},
                                         {"TEAM", team}}};
  return kiln_job_launch(job, &kernel, kiln_looping_blocks(call, kiln_ceil_div(params.tokens, THREADS / team)),
                         &params);
}

KILN_STREAMING_FAMILIES(embedding, vector, NULL, run);
