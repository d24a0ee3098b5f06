#include "layers/model.h"

#include "base/integer.h"
#include "layers/state.h"
#include "operator/call.h"
#include "ops/rows/cpu.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* What fp16 operands keep to, with sums, statistics and the residual stream in fp32. */
static const double GPU_ATOL = 2e-3, GPU_RTOL = 2e-2;

kiln_model *kiln_model_blank(const kiln_config *config) {
  static atomic_uint_fast64_t made;
  kiln_model *model = calloc(1, sizeof *model + (size_t)config->layers * sizeof model->layers[0]);
  if (!model) return NULL;
  model->serial = ++made;
  model->config = *config;
  return model;
}

kiln_status kiln_model_allocate(const kiln_config *config, const kiln_load_options *options, kiln_model **model) {
  kiln_call call = {.device = options->device,
                    .options = {.precision = options->precision, .atol = options->atol, .rtol = options->rtol}};
  KILN_TRY(kiln_target_of_device(options->device, &call.target));
  bool on_gpu = options->device != KILN_CPU;
  if (on_gpu && !kiln_options_give_accuracy(&call.options)) {
    call.options.atol = GPU_ATOL;
    call.options.rtol = GPU_RTOL;
  }

  kiln_model *made = *model = kiln_model_blank(config);
  if (!made) return KILN_NO_MEMORY();
  made->device = options->device;
  made->precision = call.options.precision;
  made->atol = call.options.atol;
  made->rtol = call.options.rtol;
  made->operand_dtype = on_gpu ? kiln_call_operand_dtype(&call, KILN_FLOAT32) : KILN_FLOAT32;
  return KILN_OK;
}

kiln_module_shape kiln_layer_module_shape(const kiln_config *config, kiln_layer_module module) {
  switch (module) {
  case KILN_QKV: return (kiln_module_shape){3 * config->width, config->width};
  case KILN_OUT_PROJ: return (kiln_module_shape){config->width, config->width};
  case KILN_FFN_IN: return (kiln_module_shape){config->ffn_width, config->width};
  case KILN_FFN_OUT: return (kiln_module_shape){config->width, config->ffn_width};
  default: return (kiln_module_shape){config->width, 0};
  }
}

static void free_module(const kiln_model *model, const kiln_module *module) {
  kiln_free(model->device, module->weight.data);
  kiln_free(model->device, module->bias.data);
  kiln_free(model->device, module->narrow.data);
}

void kiln_model_destroy(kiln_model *model) {
  if (!model) return;
  for (int64_t layer = 0; layer < model->config.layers; layer++)
    for (int i = 0; i < KILN_LAYER_MODULES; i++) free_module(model, &model->layers[layer][i]);
  free_module(model, &model->tokens);
  free_module(model, &model->positions);
  free_module(model, &model->final_norm);
  free_module(model, &model->head);
  free_module(model, &model->token_types);
  free_module(model, &model->embedding_norm);
  free_module(model, &model->pooler);
  free_module(model, &model->classifier);
  kiln_free(model->device, model->tape);
  free(model);
}

kiln_status kiln_model_property(const kiln_model *model, const char *key, int64_t *value) {
  if (!model || !key || !value) return KILN_FAIL(KILN_INVALID, "kiln_model_property: an argument is NULL");
  const kiln_config *config = &model->config;
  const struct {
    const char *key;
    int64_t value;
  } properties[] = {{"width", config->width},
                    {"layers", config->layers},
                    {"heads", config->heads},
                    {"ffn_width", config->ffn_width},
                    {"causal", config->causal},
                    {"device", model->device},
                    {"vocabulary", config->vocabulary},
                    {"positions", config->positions},
                    {"token_types", config->token_types},
                    {"labels", config->labels},
                    {"post_norm", config->post_norm},
                    {"escalated", model->wide & KILN_ALL_STAGES}};
  for (int i = 0; i < KILN_COUNT(properties); i++) {
    if (strcmp(key, properties[i].key) != 0) continue;
    *value = properties[i].value;
    return KILN_OK;
  }
  return KILN_FAIL(KILN_INVALID, "a model has no property \"%s\"", key);
}

static kiln_status check_ids(const kiln_tensor *ids, const char *kind, int64_t vocabulary) {
  int64_t count = kiln_tensor_elements(ids);
  for (int64_t i = 0; i < count; i++) {
    int64_t id = kiln_integer_get(ids, i);
    if (id < 0 || id >= vocabulary)
      return KILN_FAIL(KILN_INVALID,
                       "%s id %" PRId64 " at index %" PRId64 " is out of range: the model's ids are 0 to %" PRId64,
                       kind, id, i, vocabulary - 1);
  }
  return KILN_OK;
}

static kiln_status fetch_and_check(const kiln_tensor *ids, const char *kind, int64_t count, void *stream) {
  KILN_TRY(kiln_borrowed_check(ids, "ids", KILN_INDICES, "tokens"));
  kiln_fetched fetched;
  KILN_TRY(kiln_entry_fetch(&(kiln_entry){.tensor = *ids}, stream, &fetched));
  kiln_status status = check_ids(&fetched.tensor, kind, count);
  free(fetched.memory);
  return status;
}

kiln_status kiln_model_check_tokens(const kiln_model *model, const kiln_tensor *ids, void *stream) {
  if (!model || !ids) return KILN_FAIL(KILN_INVALID, "kiln_model_check_tokens: an argument is NULL");
  if (!model->config.vocabulary)
    return KILN_FAIL(KILN_INVALID, "the model has no embeddings, so it takes no token ids");
  return fetch_and_check(ids, "token", model->config.vocabulary, stream);
}

kiln_status kiln_model_check_types(const kiln_model *model, const kiln_tensor *type_ids, void *stream) {
  if (!model || !type_ids) return KILN_FAIL(KILN_INVALID, "kiln_model_check_types: an argument is NULL");
  if (!model->config.token_types) return KILN_FAIL(KILN_INVALID, "the model has no token types");
  return fetch_and_check(type_ids, "type", model->config.token_types, stream);
}
