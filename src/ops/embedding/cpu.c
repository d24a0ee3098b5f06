#include "ops/embedding/embedding.h"

#include "ops/rows/cpu.h"

#include <inttypes.h>

static kiln_status check_ids(const kiln_tensor *ids, const char *kind, const kiln_tensor *table, const char *name) {
  for (int64_t token = 0; kiln_tensor_present(ids) && token < kiln_tensor_elements(ids); token++) {
    int64_t id = kiln_integer_get(ids, token);
    if (id < 0 || id >= table->shape[0])
      return KILN_FAIL(KILN_INVALID,
                       "embedding: %s id %" PRId64 " at index %" PRId64 " is out of range; %s has %" PRId64 " rows",
                       kind, id, token, name, table->shape[0]);
  }
  return KILN_OK;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  const kiln_embedding_args *args = kiln_call_args(call);
  const kiln_tensor *weight = &args->weight, *positions = &args->position_weight, *out = &args->out;
  const kiln_tensor *types = &args->type_weight;
  int64_t length = call->size[EMBEDDING_S], tokens = call->size[EMBEDDING_B] * length;
  KILN_TRY(check_ids(&args->ids, "token", weight, "weight"));
  KILN_TRY(check_ids(&args->type_ids, "type", types, "type_weight"));

  for (int64_t token = 0; token < tokens; token++) {
    int64_t from = kiln_integer_get(&args->ids, token) * weight->strides[0],
            to = kiln_tensor_offset(out, out->rank - 1, token);
    int64_t type = kiln_tensor_present(&args->type_ids) ? kiln_integer_get(&args->type_ids, token) : 0;
    for (int64_t i = 0; i < call->size[EMBEDDING_D]; i++) {
      double value = kiln_tensor_get(weight, from + i * weight->strides[1]);
      if (kiln_tensor_present(positions))
        value += kiln_tensor_get(positions, token % length * positions->strides[0] + i * positions->strides[1]);
      if (kiln_tensor_present(types)) value += kiln_tensor_get(types, type * types->strides[0] + i * types->strides[1]);
      kiln_tensor_set(out, to + i * kiln_tensor_step(out), value);
    }
  }
  return KILN_OK;
}

const kiln_family kiln_embedding_cpu = {
    .name = "embedding_cpu", .operation = &kiln_embedding_operation, .tier = KILN_TIER_CPU, .run = run};
