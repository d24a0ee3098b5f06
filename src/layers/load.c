/* Making a model from a state: settling its sizes, and checking and reading its tensors. */
#include "base/header.h"
#include "base/integer.h"
#include "base/text.h"
#include "layers/fused/tape.h"
#include "layers/naming.h"
#include "layers/pooling.h"
#include "layers/precision.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NAME = 96 };

typedef struct {
  kiln_state state;
  kiln_config config;
  kiln_load_options options;
  const kiln_naming *names;
  const char *root; /* the wrapper, or "" */
  bool own_head;
  bool reading; /* the modules are visited twice: to check them all, and then to read them */
} loader;

/* ---- Names ---- */

typedef struct {
  char text[MAX_NAME];
} tensor_name;

static tensor_name join(const char *scope, const char *module, const char *suffix) {
  tensor_name name;
  if (snprintf(name.text, sizeof name.text, "%s%s%s", scope, module, suffix) < 0) name.text[0] = '\0';
  return name;
}

static tensor_name layer_scope(const loader *load, int64_t layer) {
  tensor_name name;
  if (snprintf(name.text, sizeof name.text, "%s%s%" PRId64 ".", load->root, load->names->layers, layer) < 0)
    name.text[0] = '\0';
  return name;
}

/* The highest layer number under `scope`, plus 1. */
static int64_t count_layers(const kiln_state *state, const char *scope) {
  int64_t layers = 0;
  for (int64_t i = 0; i < state->count; i++) {
    const char *name = state->entries[i].name;
    if (strncmp(name, scope, strlen(scope)) == 0)
      layers = kiln_max(layers, kiln_min(strtoll(name + strlen(scope), NULL, 10), KILN_MAX_LAYERS) + 1);
  }
  return layers;
}

static bool is_wrapped(const kiln_state *state, const kiln_naming *names) {
  return count_layers(state, join(names->wrapper, names->layers, "").text) > 0;
}

/* Early BERT checkpoints call a norm's weight gamma, and its bias beta. */
static kiln_entry *find_by_old_name(const kiln_state *state, const char *name) {
  const char *norm = strstr(name, "LayerNorm.");
  if (!norm) return NULL;
  tensor_name module = join(name, "", "");
  module.text[norm - name] = '\0';
  return kiln_state_find(state, join(module.text, "LayerNorm.", strstr(norm, "bias") ? "beta" : "gamma").text);
}

static bool has(const loader *load, tensor_name name) { return kiln_state_find(&load->state, name.text) != NULL; }

static kiln_status find(const loader *load, const char *name, kiln_entry **entry) {
  *entry = kiln_state_find(&load->state, name);
  if (!*entry) *entry = find_by_old_name(&load->state, name);
  return *entry ? KILN_OK : KILN_FAIL(KILN_INVALID, "%s: the tensor %s is missing", load->state.origin, name);
}

/* ---- Settling the config: from config.json, else the options, else the tensors' shapes ---- */

/* PyTorch's encoder and Kiln's own stack number their layers alike. */
static bool is_named(const kiln_state *state, kiln_model_type type) {
  const kiln_naming *names = &kiln_namings[type];
  if (type == KILN_MODEL_TORCH) return kiln_state_find(state, "layers.0.self_attn.in_proj_weight") != NULL;
  return is_wrapped(state, names) || count_layers(state, names->layers);
}

static kiln_status settle_type(loader *load) {
  for (int type = KILN_MODEL_TYPES - 1; type > KILN_MODEL_UNKNOWN && load->config.type == KILN_MODEL_UNKNOWN; type--)
    if (is_named(&load->state, (kiln_model_type)type)) load->config = kiln_config_of((kiln_model_type)type);
  if (load->config.type == KILN_MODEL_UNKNOWN)
    return KILN_FAIL(KILN_UNSUPPORTED,
                     "%s: the model type is unknown: no tensor is named like layers.0.norm1.weight, h.0.ln_1.weight or "
                     "encoder.layer.0.output.dense.weight",
                     load->state.origin);
  load->names = &kiln_namings[load->config.type];
  load->root = is_wrapped(&load->state, load->names) ? load->names->wrapper : "";
  return KILN_OK;
}

/* Takes a size that is not known yet from a tensor's first dimension. */
static kiln_status infer(const loader *load, tensor_name name, int64_t *size) {
  if (*size) return KILN_OK;
  kiln_entry *entry = NULL;
  KILN_TRY(find(load, name.text, &entry));
  *size = entry->tensor.rank ? entry->tensor.shape[0] : 0;
  if (*size >= 1 && *size <= KILN_MAX_MODEL_SIZE) return KILN_OK;
  return KILN_FAIL(KILN_INVALID, "%s: %s has the shape %s, but its first size must be 1 to %d", entry->origin,
                   entry->name, kiln_tensor_shape_text(&entry->tensor).text, KILN_MAX_MODEL_SIZE);
}

static void settle_language_head(loader *load, const kiln_entry *tokens) {
  const kiln_config *config = &load->config;
  kiln_entry *head = kiln_state_find(&load->state, join("", load->names->head, "weight").text);
  if (head) head->used = true;
  bool shared = head && tokens && !head->file && kiln_tensor_same(&head->tensor, &tokens->tensor);
  load->own_head = config->vocabulary ? !config->tied : head && !shared && !config->tied;
}

static kiln_status settle_embeddings(loader *load) {
  const kiln_naming *names = load->names;
  kiln_config *config = &load->config;
  if (!names->tokens) return KILN_OK;
  tensor_name tokens_name = join(load->root, names->tokens, "weight");
  const kiln_entry *tokens = kiln_state_find(&load->state, tokens_name.text);
  if (!tokens && !config->vocabulary) return KILN_OK;

  if (names->head) settle_language_head(load, tokens);
  if (names->token_types) KILN_TRY(infer(load, join(load->root, names->token_types, "weight"), &config->token_types));
  KILN_TRY(infer(load, tokens_name, &config->vocabulary));
  return infer(load, join(load->root, names->positions, "weight"), &config->positions);
}

static kiln_status settle_sizes(loader *load) {
  const kiln_naming *names = load->names;
  kiln_config *config = &load->config;
  if (!config->layers)
    config->layers = kiln_max(1, count_layers(&load->state, join(load->root, names->layers, "").text));
  if (config->layers > KILN_MAX_LAYERS)
    return KILN_FAIL(KILN_UNSUPPORTED, "%s: has more than %d layers", load->state.origin, KILN_MAX_LAYERS);
  tensor_name first = layer_scope(load, 0);
  KILN_TRY(infer(load, join(first.text, names->in_layer[KILN_NORM1][0], "weight"), &config->width));
  const char *by_rows = names->transposed ? "bias" : "weight";
  KILN_TRY(infer(load, join(first.text, names->in_layer[KILN_FFN_IN][0], by_rows), &config->ffn_width));
  if (names->optional_parts) config->final_norm = has(load, join(load->root, names->final_norm, "weight"));
  if (names->classifier && has(load, join("", names->classifier, "weight")))
    KILN_TRY(infer(load, join("", names->classifier, "weight"), &config->labels));
  return settle_embeddings(load);
}

static kiln_status settle_attention(loader *load) {
  kiln_config *config = &load->config;
  const kiln_load_options *options = &load->options;
  const char *origin = load->state.origin;
  if (!config->heads) config->heads = options->heads;
  if (config->causal < 0) config->causal = options->causal;
  if (!config->heads || config->causal < 0)
    return KILN_FAIL(KILN_INVALID, "%s: %s is unknown; give it as an option or in a config.json", origin,
                     config->heads ? "causal" : "heads");
  if (options->heads && options->heads != config->heads)
    return KILN_FAIL(KILN_INVALID, "%s: heads is given as %d, but the model has %" PRId64, origin, options->heads,
                     config->heads);
  if (options->causal >= 0 && options->causal != config->causal)
    return KILN_FAIL(KILN_INVALID, "%s: causal is given as %d, but the model is %s", origin, options->causal,
                     config->causal ? "causal" : "not causal");
  if (config->width % config->heads)
    return KILN_FAIL(KILN_INVALID, "%s: %" PRId64 " heads do not divide the width, %" PRId64, origin, config->heads,
                     config->width);
  if (config->width / config->heads > KILN_MAX_HEAD_SIZE)
    return KILN_FAIL(KILN_UNSUPPORTED, "%s: the head size is %" PRId64 ", but must be at most %d", origin,
                     config->width / config->heads, KILN_MAX_HEAD_SIZE);
  return KILN_OK;
}

/* PyTorch's encoder keeps these outside its weights. Any other type has them fixed, or in its config.json. */
static kiln_status settle_arithmetic(loader *load) {
  kiln_config *config = &load->config;
  const kiln_load_options *options = &load->options;
  const char *origin = load->state.origin;
  if (config->type == KILN_MODEL_TORCH) {
    config->post_norm = options->post_norm;
    config->activation = options->activation;
    if (options->eps >= 0) config->eps = options->eps;
  }
  if (config->post_norm < 0 || !config->activation)
    return KILN_FAIL(KILN_INVALID, "%s: %s is unknown; give it as an option, or in Python use from_torch()", origin,
                     config->activation ? "post_norm" : "activation");
  const char *other = options->post_norm >= 0 && options->post_norm != config->post_norm ? "post_norm"
                      : options->activation && options->activation != config->activation ? "activation"
                      : options->eps >= 0 && options->eps != config->eps                 ? "eps"
                                                                                         : NULL;
  return other ? KILN_FAIL(KILN_INVALID, "%s: %s is given, but is not the model's", origin, other) : KILN_OK;
}

/* ---- Visiting the modules ---- */

typedef struct {
  const char *scope;
  const char *parts[KILN_MAX_STACKED];
  int64_t rows, columns; /* of the parts together; a norm has no columns */
  bool has_bias, transposed;
  bool multiplies; /* its weight is the operand of a matrix product */
} module_form;

static kiln_status check_entry(const kiln_entry *entry, const kiln_tensor *expected) {
  const kiln_tensor *tensor = &entry->tensor;
  if (!kiln_dtype_in(tensor->dtype, KILN_FLOATS))
    return KILN_FAIL(KILN_INVALID, "%s: %s has the dtype %s, but must be float32, float16 or bfloat16", entry->origin,
                     entry->name, entry->dtype_name);
  if (tensor->rank != expected->rank ||
      memcmp(tensor->shape, expected->shape, (size_t)tensor->rank * sizeof(int64_t)) != 0)
    return KILN_FAIL(KILN_INVALID, "%s: %s has the shape %s, but must be %s", entry->origin, entry->name,
                     kiln_tensor_shape_text(tensor).text, kiln_tensor_shape_text(expected).text);
  return KILN_OK;
}

/* Finds and checks the parts of a module's weight or bias. */
static kiln_status find_source(const loader *load, const module_form *form, const char *suffix, int rank,
                               kiln_weight_source *source) {
  *source = (kiln_weight_source){.count = 1, .transposed = form->transposed};
  while (source->count < KILN_MAX_STACKED && form->parts[source->count]) source->count++;
  kiln_tensor expected =
      kiln_tensor_view(NULL, KILN_FLOAT32, KILN_CPU, rank, (int64_t[]){form->rows / source->count, form->columns});
  if (rank == 2 && form->transposed) expected = kiln_tensor_transpose(expected, 0, 1);
  for (int i = 0; i < source->count; i++) {
    kiln_entry *entry = NULL;
    KILN_TRY(find(load, join(form->scope, form->parts[i], suffix).text, &entry));
    KILN_TRY(check_entry(entry, &expected));
    entry->used = true;
    source->parts[i] = entry;
  }
  return KILN_OK;
}

static kiln_status visit_module(const loader *load, const module_form *form, kiln_model *model, kiln_module *module) {
  kiln_weight_source weight, bias;
  bool has_bias =
      form->has_bias && (!load->names->optional_parts || has(load, join(form->scope, form->parts[0], "bias")));
  KILN_TRY(find_source(load, form, "weight", form->columns ? 2 : 1, &weight));
  if (has_bias) KILN_TRY(find_source(load, form, "bias", 1, &bias));
  if (!load->reading) return KILN_OK;

  void *stream = load->options.stream;
  weight.digest = bias.digest = &model->digest;
  weight.may_overflow = model->atol > 0 || model->rtol > 0; /* checking the budget finds it */
  KILN_TRY(kiln_weight_prepare(&weight, KILN_FLOAT32, model->device, stream, &module->weight));
  if (has_bias) KILN_TRY(kiln_weight_prepare(&bias, KILN_FLOAT32, model->device, stream, &module->bias));
  if (!form->multiplies || model->operand_dtype == KILN_FLOAT32) return KILN_OK;
  return kiln_weight_prepare(&weight, model->operand_dtype, model->device, stream, &module->narrow);
}

static kiln_status visit_layer(const loader *load, kiln_model *model, int64_t layer) {
  const kiln_naming *names = load->names;
  tensor_name scope = layer_scope(load, layer);
  for (int i = 0; i < KILN_LAYER_MODULES; i++) {
    kiln_module_shape shape = kiln_layer_module_shape(&load->config, (kiln_layer_module)i);
    module_form form = {.scope = scope.text,
                        .rows = shape.rows,
                        .columns = shape.columns,
                        .has_bias = true,
                        .transposed = names->transposed,
                        .multiplies = shape.columns != 0};
    for (int part = 0; part < KILN_MAX_STACKED; part++) form.parts[part] = names->in_layer[i][part];
    KILN_TRY(visit_module(load, &form, model, &model->layers[layer][i]));
  }
  return KILN_OK;
}

static kiln_status visit_model(const loader *load, kiln_model *model) {
  const kiln_naming *names = load->names;
  const kiln_config *config = &load->config;
  for (int64_t layer = 0; layer < config->layers; layer++) KILN_TRY(visit_layer(load, model, layer));

  const char *root = load->root;
  const int64_t width = config->width, vocabulary = config->vocabulary;
  const struct {
    bool present;
    kiln_module *module;
    module_form form;
  } others[] = {
      {config->final_norm, &model->final_norm, {root, {names->final_norm}, width, .has_bias = true}},
      {vocabulary,
       &model->tokens,
       {root, {names->tokens}, vocabulary, width, .multiplies = names->head && !load->own_head}},
      {vocabulary, &model->positions, {root, {names->positions}, config->positions, width}},
      {config->token_types, &model->token_types, {root, {names->token_types}, config->token_types, width}},
      {vocabulary && names->embedding_norm,
       &model->embedding_norm,
       {root, {names->embedding_norm}, width, .has_bias = true}},
      {load->own_head, &model->head, {"", {names->head}, vocabulary, width, .multiplies = true}},
      {config->labels, &model->pooler, {root, {names->pooler}, width, width, .has_bias = true, .multiplies = true}},
      {config->labels,
       &model->classifier,
       {"", {names->classifier}, config->labels, width, .has_bias = true, .multiplies = true}},
  };
  for (int i = 0; i < KILN_COUNT(others); i++)
    if (others[i].present) KILN_TRY(visit_module(load, &others[i].form, model, others[i].module));
  return KILN_OK;
}

/* Leaving a tensor out would quietly run another model than the one that was saved. */
static kiln_status check_all_used(const loader *load) {
  for (const kiln_entry *entry = load->state.entries; entry < load->state.entries + load->state.count; entry++) {
    bool idle = false;
    for (const char *const *part = load->names->idle; *part; part++) idle |= strstr(entry->name, *part) != NULL;
    if (!entry->used && !idle)
      return KILN_FAIL(KILN_UNSUPPORTED, "%s: the tensor %s has no place in the model", entry->origin, entry->name);
  }
  return KILN_OK;
}

static kiln_status build(loader *load, kiln_model **model) {
  KILN_TRY(settle_sizes(load));
  KILN_TRY(settle_attention(load));
  KILN_TRY(settle_arithmetic(load));
  KILN_TRY(kiln_model_allocate(&load->config, &load->options, model));
  KILN_TRY(visit_model(load, *model));
  KILN_TRY(check_all_used(load));
  load->reading = true;
  KILN_TRY(visit_model(load, *model));
  return kiln_tape_record(*model, load->options.stream);
}

/* ---- The public functions ---- */

void kiln_load_options_init(kiln_load_options *options, size_t size) {
  kiln_header_init(&options->header, KILN_KIND_LOAD_OPTIONS, size);
  if (size >= offsetof(kiln_load_options, device) + sizeof options->device) options->device = KILN_CPU;
  if (size >= offsetof(kiln_load_options, causal) + sizeof options->causal) options->causal = -1;
  if (size >= offsetof(kiln_load_options, post_norm) + sizeof options->post_norm) options->post_norm = -1;
  if (size >= offsetof(kiln_load_options, eps) + sizeof options->eps) options->eps = -1;
}

static kiln_status begin(loader *load, const kiln_load_options *given, kiln_model **model) {
  if (!model) return KILN_FAIL(KILN_INVALID, "model is NULL, but must be where the model can be stored");
  *model = NULL;
  kiln_load_options *options = &load->options;
  kiln_load_options_init(options, sizeof *options);
  if (given) KILN_TRY(kiln_header_read(&options->header, &given->header, "load options"));
  if (options->precision < KILN_PRECISION_AUTO || options->precision > KILN_PRECISION_BF16)
    return KILN_FAIL(KILN_INVALID, "load options: precision is %d, which is no kiln_precision", options->precision);
  if (!(options->atol >= 0 && options->rtol >= 0 && isfinite(options->atol + options->rtol)))
    return KILN_FAIL(KILN_INVALID, "load options: atol is %g and rtol is %g, but each must be finite and 0 or more",
                     options->atol, options->rtol);
  if (options->heads < 0)
    return KILN_FAIL(KILN_INVALID, "load options: heads is %d, but must be positive", options->heads);
  if (options->causal < -1 || options->causal > 1)
    return KILN_FAIL(KILN_INVALID, "load options: causal is %d, but must be -1, 0 or 1", options->causal);
  if (options->post_norm < -1 || options->post_norm > 1)
    return KILN_FAIL(KILN_INVALID, "load options: post_norm is %d, but must be -1, 0 or 1", options->post_norm);
  if (options->activation < KILN_NO_ACTIVATION || options->activation > KILN_GELU_TANH)
    return KILN_FAIL(KILN_INVALID, "load options: activation is %d, which is no ungated kiln_activation",
                     options->activation);
  if (!isfinite(options->eps))
    return KILN_FAIL(KILN_INVALID, "load options: eps is %g, but must be finite", options->eps);
  return KILN_OK;
}

/* Builds the model if its state was `opened`, and cleans up either way. */
static kiln_status finish(loader *load, kiln_status opened, kiln_model **model) {
  kiln_status status = opened == KILN_OK ? build(load, model) : opened;
  kiln_state_close(&load->state);
  if (status == KILN_OK) status = kiln_model_meet_budget(*model, &load->options);
  if (status != KILN_OK) {
    kiln_model_destroy(*model);
    *model = NULL;
  }
  return status;
}

char *kiln_model_file(const char *path, const char *name) {
  if (kiln_folder_exists(path)) return kiln_format("%s/%s", path, name);
  const char *slash = strrchr(path, '/');
  return kiln_format("%.*s%s", slash ? (int)(slash + 1 - path) : 0, path, name);
}

static kiln_status read_config(const char *path, kiln_config *config) {
  char *config_path = kiln_model_file(path, "config.json");
  if (!config_path) return KILN_NO_MEMORY();
  kiln_status status = kiln_file_exists(config_path) ? kiln_config_read(config_path, config) : KILN_OK;
  free(config_path);
  return status;
}

kiln_status kiln_model_load(const char *path, const kiln_load_options *options, kiln_model **model) {
  loader load = {0};
  KILN_TRY(begin(&load, options, model));
  if (!path) return KILN_FAIL(KILN_INVALID, "kiln_model_load: path is NULL");
  kiln_status status = kiln_state_open(path, &load.state);
  if (status == KILN_OK) status = read_config(path, &load.config);
  if (status == KILN_OK) status = settle_type(&load);
  if (status == KILN_OK) status = kiln_pooling_read(path, &load.config);
  return finish(&load, status, model);
}

kiln_status kiln_model_create(const char *const *names, const kiln_tensor *tensors, int64_t count,
                              const kiln_load_options *options, kiln_model **model) {
  loader load = {0};
  KILN_TRY(begin(&load, options, model));
  kiln_status status = kiln_state_borrow(names, tensors, count, &load.state);
  return finish(&load, status == KILN_OK ? settle_type(&load) : status, model);
}
