#include "layers/config.h"

#include "base/integer.h"
#include "base/json.h"
#include "kiln/operations.h"

#include <string.h>

enum { MAX_CONFIG_BYTES = 4 << 20, CONFIG_VERSION = 1 };

kiln_config kiln_config_of(kiln_model_type type) {
  static const kiln_config defaults[KILN_MODEL_TYPES] = {
      [KILN_MODEL_KILN] = {.causal = -1, .activation = KILN_GELU, .eps = 1e-5, .final_norm = true},
      [KILN_MODEL_GPT2] = {.causal = 1, .activation = KILN_GELU_TANH, .eps = 1e-5, .final_norm = true},
      [KILN_MODEL_BERT] = {.activation = KILN_GELU, .eps = 1e-12, .post_norm = 1},
      [KILN_MODEL_TORCH] = {.causal = -1, .eps = 1e-5, .post_norm = -1}};
  kiln_config config = defaults[type];
  config.type = type;
  return config;
}

/* ---- Values. A key that is missing or null leaves the default. ---- */

static const json_t *given(const json_t *object, const char *key) {
  const json_t *value = json_object_get(object, key);
  return json_is_null(value) ? NULL : value;
}

static bool is_text(const json_t *value, const char *text) {
  return json_is_string(value) && strcmp(json_string_value(value), text) == 0;
}

static kiln_status read_size(const json_t *object, const char *key, int limit, int64_t *size) {
  const json_t *value = given(object, key);
  if (!value) return KILN_OK;
  *size = json_integer_value(value);
  if (*size >= 1 && *size <= limit) return KILN_OK;
  return KILN_FAIL(KILN_INVALID, "%s is %s, but must be an integer from 1 to %d", key, kiln_json_text_of(value).text,
                   limit);
}

static kiln_status read_flag(const json_t *object, const char *key, int32_t *flag) {
  const json_t *value = given(object, key);
  if (!value) return KILN_OK;
  *flag = json_is_true(value);
  if (json_is_boolean(value)) return KILN_OK;
  return KILN_FAIL(KILN_INVALID, "%s is %s, but must be true or false", key, kiln_json_text_of(value).text);
}

static kiln_status read_eps(const json_t *object, const char *key, double *eps) {
  const json_t *value = given(object, key);
  if (!value) return KILN_OK;
  *eps = json_number_value(value);
  if (json_is_number(value) && *eps >= 0) return KILN_OK;
  return KILN_FAIL(KILN_INVALID, "%s is %s, but must be a number of 0 or more", key, kiln_json_text_of(value).text);
}

static kiln_status read_activation(const json_t *object, const char *key, int32_t *activation) {
  static const struct {
    const char *name;
    kiln_activation activation;
  } known[] = {{"gelu", KILN_GELU},           {"gelu_new", KILN_GELU_TANH},
               {"gelu_fast", KILN_GELU_TANH}, {"gelu_pytorch_tanh", KILN_GELU_TANH},
               {"relu", KILN_RELU},           {"relu2", KILN_RELU_SQ},
               {"silu", KILN_SILU},           {"swish", KILN_SILU}};
  const json_t *value = given(object, key);
  if (!value) return KILN_OK;
  for (int i = 0; i < KILN_COUNT(known); i++) {
    if (!is_text(value, known[i].name)) continue;
    *activation = (int32_t)known[i].activation;
    return KILN_OK;
  }
  return KILN_FAIL(KILN_UNSUPPORTED, "%s is %s, which Kiln does not support", key, kiln_json_text_of(value).text);
}

/* For an option that changes the arithmetic, of which Kiln has one setting only. */
static kiln_status require_flag(const json_t *object, const char *key, bool supported) {
  int32_t flag = supported;
  KILN_TRY(read_flag(object, key, &flag));
  if (flag == supported) return KILN_OK;
  return KILN_FAIL(KILN_UNSUPPORTED, "%s is %s, which Kiln does not support", key, flag ? "true" : "false");
}

/* What any of Hugging Face's models may ask for. */
static kiln_status require_plain(const json_t *object) {
  KILN_TRY(require_flag(object, "add_cross_attention", false));
  if (json_object_size(given(object, "pruned_heads")))
    return KILN_FAIL(KILN_UNSUPPORTED, "pruned_heads is not empty, which Kiln does not support");
  if (given(object, "quantization_config"))
    return KILN_FAIL(KILN_UNSUPPORTED, "quantization_config is set, which Kiln does not support");
  return KILN_OK;
}

/* ---- Model types ---- */

static kiln_status read_kiln(const json_t *object, kiln_config *config) {
  *config = kiln_config_of(KILN_MODEL_KILN);
  const json_t *version = json_object_get(object, "version");
  if (json_integer_value(version) != CONFIG_VERSION)
    return KILN_FAIL(KILN_UNSUPPORTED, "version is %s, but this Kiln reads version %d", kiln_json_text_of(version).text,
                     CONFIG_VERSION);
  KILN_TRY(read_size(object, "heads", KILN_MAX_MODEL_SIZE, &config->heads));
  return read_flag(object, "causal", &config->causal);
}

static kiln_status read_gpt2(const json_t *object, kiln_config *config) {
  *config = kiln_config_of(KILN_MODEL_GPT2);
  KILN_TRY(require_flag(object, "scale_attn_weights", true));
  KILN_TRY(require_flag(object, "scale_attn_by_inverse_layer_idx", false));
  KILN_TRY(require_plain(object));

  KILN_TRY(read_size(object, "n_embd", KILN_MAX_MODEL_SIZE, &config->width));
  KILN_TRY(read_size(object, "n_layer", KILN_MAX_LAYERS, &config->layers));
  KILN_TRY(read_size(object, "n_head", KILN_MAX_MODEL_SIZE, &config->heads));
  KILN_TRY(read_size(object, "vocab_size", KILN_MAX_MODEL_SIZE, &config->vocabulary));
  KILN_TRY(read_size(object, "n_positions", KILN_MAX_MODEL_SIZE, &config->positions));
  config->ffn_width = 4 * config->width;
  KILN_TRY(read_size(object, "n_inner", KILN_MAX_MODEL_SIZE, &config->ffn_width));
  KILN_TRY(read_eps(object, "layer_norm_epsilon", &config->eps));
  KILN_TRY(read_activation(object, "activation_function", &config->activation));
  int32_t tied = true;
  KILN_TRY(read_flag(object, "tie_word_embeddings", &tied));
  config->tied = tied;
  return KILN_OK;
}

static kiln_status read_bert(const json_t *object, kiln_config *config) {
  *config = kiln_config_of(KILN_MODEL_BERT);
  KILN_TRY(require_plain(object));
  const json_t *positions = given(object, "position_embedding_type");
  if (positions && !is_text(positions, "absolute"))
    return KILN_FAIL(KILN_UNSUPPORTED, "position_embedding_type is %s, which Kiln does not support",
                     kiln_json_text_of(positions).text);

  /* Their heads have the names of a sequence classifier's. */
  const json_t *architecture = json_array_get(given(object, "architectures"), 0);
  if (is_text(architecture, "BertForTokenClassification") || is_text(architecture, "BertForMultipleChoice"))
    return KILN_FAIL(KILN_UNSUPPORTED, "architectures has %s, which Kiln does not support",
                     kiln_json_text_of(architecture).text);

  KILN_TRY(read_size(object, "hidden_size", KILN_MAX_MODEL_SIZE, &config->width));
  KILN_TRY(read_size(object, "num_hidden_layers", KILN_MAX_LAYERS, &config->layers));
  KILN_TRY(read_size(object, "num_attention_heads", KILN_MAX_MODEL_SIZE, &config->heads));
  KILN_TRY(read_size(object, "intermediate_size", KILN_MAX_MODEL_SIZE, &config->ffn_width));
  KILN_TRY(read_size(object, "vocab_size", KILN_MAX_MODEL_SIZE, &config->vocabulary));
  KILN_TRY(read_size(object, "max_position_embeddings", KILN_MAX_MODEL_SIZE, &config->positions));
  KILN_TRY(read_size(object, "type_vocab_size", KILN_MAX_MODEL_SIZE, &config->token_types));
  KILN_TRY(read_eps(object, "layer_norm_eps", &config->eps));
  KILN_TRY(read_flag(object, "is_decoder", &config->causal));
  return read_activation(object, "hidden_act", &config->activation);
}

static kiln_status read_any(const json_t *object, kiln_config *config) {
  const json_t *type = json_object_get(object, "model_type");
  if (is_text(type, "kiln")) return read_kiln(object, config);
  if (is_text(type, "gpt2")) return read_gpt2(object, config);
  if (is_text(type, "bert")) return read_bert(object, config);
  return KILN_FAIL(KILN_UNSUPPORTED, "model_type is %s, but Kiln knows only \"bert\", \"gpt2\" and \"kiln\"",
                   kiln_json_text_of(type).text);
}

kiln_status kiln_config_read(const char *path, kiln_config *config) {
  json_t *object = NULL;
  KILN_TRY(kiln_json_read(path, MAX_CONFIG_BYTES, &object));
  kiln_status status = read_any(object, config);
  json_decref(object);
  return status == KILN_OK ? KILN_OK : KILN_FAIL(status, "%s: %s", path, kiln_last_error());
}
