/* A model's insides. */
#ifndef KILN_LAYERS_MODEL_H
#define KILN_LAYERS_MODEL_H

#include "base/map.h"
#include "kiln/transformer.h"
#include "layers/config.h"

/* A norm, a linear layer or an embedding. Its tensors are dense, and a matrix is [out, in]. */
typedef struct {
  kiln_tensor weight, bias; /* float32 */
  kiln_tensor narrow;       /* a linear layer's weight again, if the model's operands are narrower than float32 */
} kiln_module;

typedef enum {
  KILN_NORM1,
  KILN_QKV, /* the three projections, stacked */
  KILN_OUT_PROJ,
  KILN_NORM2,
  KILN_FFN_IN,
  KILN_FFN_OUT,
  KILN_LAYER_MODULES
} kiln_layer_module;

typedef struct {
  int64_t rows, columns; /* a norm has no columns */
} kiln_module_shape;

kiln_module_shape kiln_layer_module_shape(const kiln_config *config, kiln_layer_module module);

/* The parts of a model whose operands can be kept in fp32 on their own. */
enum { KILN_ATTENTION_STAGE = 1, KILN_FFN_STAGE = 2, KILN_HEAD_STAGE = 4, KILN_ALL_STAGES = 7 };
enum { KILN_WIDE_IS_TF32 = 8 };  /* beside those: their products are in TF32, and not in IEEE fp32 */
enum { KILN_WIDE_RESULTS = 16 }; /* or alone: no sublayer's result is rounded on its way to the residual */

struct kiln_model {
  uint64_t serial; /* first, as in every handle; no other model of the process has had it */
  kiln_config config;
  int32_t device;
  int32_t precision;
  double atol, rtol;
  unsigned wide;    /* the stages that its budget keeps in fp32 */
  kiln_hash digest; /* of its weights, on a GPU */
  kiln_dtype operand_dtype;
  kiln_module tokens, positions, token_types, embedding_norm, final_norm;
  kiln_module head;               /* absent when `tokens` serves as the head */
  kiln_module pooler, classifier; /* the classification head: classifier(tanh(pooler(first token))) */
  void *tape;                     /* see fused/tape.h; NULL if no fused plan could run the model */
  const float *tape_vectors;      /* inside the tape */
  kiln_module layers[][KILN_LAYER_MODULES];
};

static inline int32_t kiln_wide_precision(int64_t wide) {
  return wide & KILN_WIDE_IS_TF32 ? KILN_PRECISION_TF32 : KILN_PRECISION_IEEE;
}

static inline bool kiln_options_give_accuracy(const kiln_options *options) {
  return options->precision != KILN_PRECISION_AUTO || options->atol > 0 || options->rtol > 0;
}

/* Zeroed but for its serial and its config. NULL when memory runs out. */
kiln_model *kiln_model_blank(const kiln_config *config);

/* A model with no weights yet. */
kiln_status kiln_model_allocate(const kiln_config *config, const kiln_load_options *options, kiln_model **model);

/* The path of another file that comes with the model at `path`. The caller frees it. NULL when memory runs out. */
char *kiln_model_file(const char *path, const char *name);

#endif
