/* What every plan of the Transformer shares: taking the batch in pieces, the embeddings before the layers, the heads
 * after them, and the child calls that layers are made of. */
#ifndef KILN_LAYERS_PLAN_H
#define KILN_LAYERS_PLAN_H

#include "layers/transformer.h"
#include "operator/job.h"

/* Some sequences of the batch. Tensors are [sequences, length, ...]. */
typedef struct {
  kiln_job *job;
  const kiln_call *call;
  const int *knobs;
  const kiln_model *model;
  kiln_transformer_args args; /* the piece's share of the call's */

  /* What the layers read and write. Both are dense and aligned for vectors, and they may be the same. */
  kiln_tensor input, output;

  /* Scratch memory, where the plan asks for it. */
  kiln_tensor residual; /* float32; `input` and `output` may be it */
  kiln_tensor operand;  /* of the width, in the operands' dtype */
  kiln_tensor summary;  /* the same for one token of each sequence */
  void *extra;

  /* If the plan packs, its layers see these and no mask. */
  kiln_packing packing;
  const int32_t *order; /* the token in each packed row: the valid ones, and then the padding */
  kiln_tensor offsets;  /* the row where each sequence starts, and where the last ends */
} kiln_piece;

static inline bool kiln_piece_packed(const kiln_piece *piece) { return piece->packing.longest > 0; }

typedef struct {
  int piece_kib; /* a piece needs this much scratch memory, or is one sequence */
  bool residual, operand;
  bool packs;                        /* between `input` and `output`, its layers take only the valid tokens */
  int64_t extra_bytes, extra_tokens; /* for each token; and it may round the tokens up to a multiple of this */
  kiln_status (*run_layers)(const kiln_piece *piece);
} kiln_piece_plan;

kiln_status kiln_plan_run(kiln_job *job, const kiln_call *call, const void *knobs, kiln_piece_plan plan);

/* The dtype of the call's matrix operands. Under another precision than the model's they stay in fp32, and each
 * operation rounds them as it may. */
kiln_dtype kiln_plan_dtype(const kiln_call *call);

/* The piece as one stage sees it. When some stages are wide, scratch memory is laid out for fp32, and the other stages
 * keep their narrow operands in it. */
kiln_piece kiln_piece_at(const kiln_piece *piece, unsigned stage);

/* The norm that comes before a post-norm stack's first layer in this call, or NULL. */
const kiln_module *kiln_plan_embedding_norm(const kiln_call *call);

/* A dense tensor of `columns` for each token, in `extra`, from `offset` bytes for each token on. */
kiln_tensor kiln_piece_extra(const kiln_piece *piece, int64_t offset, int64_t columns);

/* A child call that treats each token by itself, and so may skip the rows that packing has left over. */
kiln_status kiln_piece_call(const kiln_piece *piece, const kiln_operation *operation, const kiln_header *args);

/* out = activation(x weight' + bias) + residual, where the residual may be NULL. */
kiln_status kiln_piece_linear(const kiln_piece *piece, const kiln_module *module, kiln_tensor x, int32_t activation,
                              const kiln_tensor *residual, kiln_tensor out);

/* From the queries, keys and values side by side in `qkv`, into the piece's `operand`. */
kiln_status kiln_piece_attend(const kiln_piece *piece, kiln_tensor qkv);

/* Microseconds for one layer's attention as a call of its own, by a model. */
double kiln_plan_attention_time(const kiln_call *call, bool packs);

#endif
