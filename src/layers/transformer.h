/* The Transformer stack as an operation, and its plans. */
#ifndef KILN_LAYERS_TRANSFORMER_H
#define KILN_LAYERS_TRANSFORMER_H

#include "layers/model.h"
#include "operator/family.h"

enum {
  TRANSFORMER_B = 1,
  TRANSFORMER_S,
  TRANSFORMER_WIDE /* those of the model's wide stages that bear on the call */
};

enum { KILN_PIECE_KIB = 2 << 20 }; /* the scratch memory that a plan keeps to, unless one sequence needs more */

extern const kiln_operation kiln_transformer_operation;

static inline const kiln_config *kiln_call_config(const kiln_call *call) {
  return &((const kiln_transformer_args *)kiln_call_args(call))->model->config;
}

static inline int64_t kiln_wide_stages(const kiln_call *call) { return call->size[TRANSFORMER_WIDE] & KILN_ALL_STAGES; }

/* Whether a call runs the language head; and that or the classification head. */
static inline bool kiln_wants_logits(const kiln_transformer_args *args) {
  return kiln_tensor_present(&args->logits) || kiln_tensor_present(&args->last_logits);
}

static inline bool kiln_wants_head(const kiln_transformer_args *args) {
  return kiln_wants_logits(args) || kiln_tensor_present(&args->class_logits);
}

extern const kiln_family kiln_transformer_cpu, kiln_transformer_steps; /* a call for each step of each layer */
extern const kiln_family kiln_transformer_layers_sm80, kiln_transformer_layers_sm90; /* two launches a layer */
extern const kiln_family kiln_transformer_whole_sm80, kiln_transformer_whole_sm90;   /* one launch */

/* The one operator that rounds more than the products' operands: steps, with each sublayer's result in float16. */
kiln_operator kiln_deferring_steps(void);

#endif
