/* What a model is apart from its weights, and reading that from a config.json. */
#ifndef KILN_LAYERS_CONFIG_H
#define KILN_LAYERS_CONFIG_H

#include "base/status.h"

#include <stdbool.h>

/* These keep every product of sizes far inside 64 bits. */
enum { KILN_MAX_LAYERS = 1024, KILN_MAX_MODEL_SIZE = 1 << 22, KILN_MAX_HEAD_SIZE = 256 };

typedef enum {
  KILN_MODEL_UNKNOWN,
  KILN_MODEL_KILN,
  KILN_MODEL_GPT2,
  KILN_MODEL_BERT,
  KILN_MODEL_TORCH,
  KILN_MODEL_TYPES
} kiln_model_type;

/* A size or an activation of 0, or a flag of -1, is one that nothing has told yet. */
typedef struct {
  kiln_model_type type;
  int64_t width, ffn_width, layers, heads, vocabulary, positions, token_types;
  int64_t labels; /* of the classification head */
  int32_t causal;
  int32_t activation; /* kiln_activation */
  double eps;
  int32_t post_norm; /* a norm follows each addition to the residual, and none precedes it */
  bool final_norm;   /* one more follows the last layer */
  bool tied;         /* the language head is the token embedding, whatever else the weights hold */
  int32_t pooling;   /* kiln_pooling */
  bool normalizes;   /* the pooled vector gets a length of 1 */
} kiln_config;

/* BERT's embeddings are not its language head, which Kiln does not run. */
static inline bool kiln_config_has_language_head(const kiln_config *config) {
  return config->vocabulary && config->type != KILN_MODEL_BERT;
}

/* A type's defaults. */
kiln_config kiln_config_of(kiln_model_type type);

kiln_status kiln_config_read(const char *path, kiln_config *config);

#endif
