/* The Transformer stack: making a model, and the arguments that run it. For inference only.
 *
 *   each layer:  x += out_proj(attention(q_proj(h), k_proj(h), v_proj(h)))  with h = norm1(x)
 *                x += ffn_out(gelu(ffn_in(norm2(x))))
 *   result:      final_norm(x), and 0 for a token that is not valid
 *
 * In a post-norm stack, such as BERT, each norm follows its addition instead: x = norm1(x + ...), x = norm2(x + ...).
 */
#ifndef KILN_TRANSFORMER_H
#define KILN_TRANSFORMER_H

#include "kiln/operations.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Owns its weights, and never changes. Threads, streams and contexts may share one. */
typedef struct kiln_model kiln_model;

typedef struct kiln_load_options {
  kiln_header header;
  int32_t device; /* where the model will run; KILN_CPU by default */

  /* The accuracy of calls whose own options give neither a precision nor a tolerance. With none here either, a model
   * on the CPU works in fp32, and one on a GPU has a budget of atol 2e-3 and rtol 2e-2. */
  int32_t precision; /* kiln_precision */
  double atol;
  double rtol;

  /* What weights alone do not tell. A value that contradicts a config.json is refused. */
  int32_t heads;  /* 0, the default: as config.json says */
  int32_t causal; /* 0 or 1; -1, the default: as config.json says, and GPT-2 is causal */

  /* For the weights of a torch.nn.TransformerEncoder, which needs the first two. */
  int32_t post_norm;  /* 0 or 1, the opposite of norm_first; -1 by default */
  int32_t activation; /* kiln_activation; none by default */
  double eps;         /* negative, the default: 1e-5 */

  void *stream; /* tensors on a GPU are read after the work that is queued on it */

  /* A budget is checked as the model is made, which escalates to TF32 or IEEE fp32, with a warning, the stages that
   * miss it. The sample is x or ids, on any device, of which the first 8 x 512 tokens are used; if absent, one is made
   * up. */
  kiln_tensor sample;
  kiln_context *context; /* for that check's kernels and its stored verdict; NULL: one with the default settings */
} kiln_load_options;

KILN_API void kiln_load_options_init(kiln_load_options *options, size_t size);

/* Loads a folder, or one .safetensors file. A folder holds model.safetensors, or model.safetensors.index.json and its
 * shards. A config.json beside the weights has a model_type of "bert", "gpt2" or "kiln", and a modules.json gives the
 * pooling. Everything is checked before any weight is read. `options` may be NULL. */
KILN_API kiln_status kiln_model_load(const char *path, const kiln_load_options *options, kiln_model **model);

/* Makes a model from a copy of `count` float tensors, which may be on any device and have any strides. The names are
 * GPT-2's, BERT's, a torch.nn.TransformerEncoder's, or these, each with ".weight" and ".bias", where a matrix is [out,
 * in]:
 *
 *   layers.N.norm1   layers.N.attention.{q,k,v,out}_proj   layers.N.norm2   layers.N.{ffn_in,ffn_out}   final_norm */
KILN_API kiln_status kiln_model_create(const char *const *names, const kiln_tensor *tensors, int64_t count,
                                       const kiln_load_options *options, kiln_model **model);

/* The model's work, and any graph that captured it, must be finished. Accepts NULL. */
KILN_API void kiln_model_destroy(kiln_model *model);

/* Reads one of "width", "layers", "heads", "ffn_width", "causal", "post_norm", "device", "vocabulary", "positions",
 * "token_types" and "labels". The last four are 0 for a model that has none. "escalated" has a bit for each stage that
 * its budget keeps in fp32: 1 for attention, 2 for the feed-forward networks and 4 for the head. */
KILN_API kiln_status kiln_model_property(const kiln_model *model, const char *key, int64_t *value);

/* Refuses token ids that are outside the model's vocabulary. For ids on a GPU it waits for `stream`, which is why
 * kiln_run() checks ids only on the CPU. On a GPU, a bad id gives NaN. */
KILN_API kiln_status kiln_model_check_tokens(const kiln_model *model, const kiln_tensor *ids, void *stream);

/* The same for token types. */
KILN_API kiln_status kiln_model_check_types(const kiln_model *model, const kiln_tensor *type_ids, void *stream);

/* KILN_OP_TRANSFORMER. Give either x or ids, on the model's device. Outputs default to x's dtype, or to float32. */
typedef struct kiln_transformer_args {
  kiln_header header;
  const kiln_model *model;
  kiln_tensor x;            /* [B, S, D], float: what enters the first layer */
  kiln_tensor ids;          /* [B, S], int32 or int64: tokens, at positions 0 to S - 1 */
  kiln_tensor mask;         /* optional: [B, S], bool; true for a valid token. Other rows of x may hold anything. */
  kiln_tensor out;          /* [B, S, D], float; may be x */
  kiln_tensor logits;       /* optional: [B, S, V], float; the language head applied to out */
  kiln_tensor last_logits;  /* optional: [B, V], float; the same for each sequence's last valid token alone */
  kiln_tensor type_ids;     /* optional input, with ids: [B, S], int32 or int64; all 0 by default */
  kiln_tensor pooled;       /* optional: [B, D], float; the model's pooling of out, by default the valid tokens' mean */
  kiln_tensor class_logits; /* optional: [B, C], float; the classification head applied to position 0 */
} kiln_transformer_args;

/* Compiles and tunes for every batch and length up to those of `largest`, whose tensors need no data. Calls that are
 * otherwise like it, on dense tensors that start on 16-byte boundaries, then never do either. */
KILN_API kiln_status kiln_model_warm_up(kiln_context *context, const kiln_transformer_args *largest,
                                        const kiln_options *options);

#ifdef __cplusplus
}
#endif
#endif
