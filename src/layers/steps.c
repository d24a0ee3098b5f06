/* The plan for any model: a child call for each step of each layer.
 *
 * The residual stream stays in fp32, or in the parts of split.cu, and what enters a matrix product is in the
 * operand dtype. Each norm writes 0 for an invalid token and attention hides its key, so whatever its row of the
 * residual holds reaches no other row. If the plan packs, there are no such rows: the first norm gathers the valid
 * tokens, the last puts them back, and the calls between learn their count on the device. */
#include "base/integer.h"
#include "layers/pack.h"
#include "layers/stream/stream.h"
#include "ops/convert/convert.h"
#include "ops/norm/norm.h"

#include <math.h>

typedef struct {
  int piece_kib;
  int reverses; /* norms take the tokens last first, and so find the latest of a product's results still in L2 */
  int defers;   /* a sublayer's last product stores its result in the operand dtype, for the next norm to add */
  int packs;    /* the layers take only the valid tokens */
} knobs;

static const knobs configs[] = {{KILN_PIECE_KIB, 0, 0, 0},
                                {KILN_PIECE_KIB, 1, 0, 0},
                                {KILN_PIECE_KIB, 0, 1, 0},
                                {KILN_PIECE_KIB, 0, 0, 1},
                                {KILN_PIECE_KIB, 0, 1, 1}};

/* The residual stream is `x`, or `split` once that has a norm; plus `change` if that is present. */
typedef struct {
  kiln_tensor x, change;
  kiln_split_stream split;
  bool to_gather; /* `x` is still the input of a plan that packs */
} stream;

static const knobs *knobs_of(const kiln_piece *p) { return (const knobs *)p->knobs; }

static bool splits(const kiln_config *config, const knobs *k) { return k->defers && !config->post_norm; }

/* The columns that the keys, values and queries share with a deferred change and the hidden values after it. */
static int64_t widest(const kiln_config *config, const knobs *k) {
  return kiln_round_up(kiln_max(3 * config->width, k->defers * config->width + config->ffn_width), 8);
}

/* A stream that is split or packed follows those columns. The piece's own residual may be its input or its output. */
static int64_t stream_offset(const kiln_call *call, const knobs *k) {
  return widest(kiln_call_config(call), k) * kiln_dtype_size(kiln_plan_dtype(call));
}

static int64_t stream_bytes(const kiln_config *config, const knobs *k) {
  return splits(config, k) ? kiln_split_bytes(config->width) : k->packs * config->width * (int64_t)sizeof(float);
}

static void reverse_tokens(kiln_tensor *tensor) {
  for (int axis = 0; axis < 2 && kiln_tensor_present(tensor); axis++) {
    int64_t stride = tensor->strides[axis], size = tensor->shape[axis];
    *tensor = kiln_tensor_slice(*tensor, axis, size - 1, size);
    tensor->strides[axis] = -stride;
  }
}

static kiln_layernorm_args norm_of(const kiln_piece *p, const kiln_module *norm, const stream *s, kiln_tensor out) {
  kiln_layernorm_args args;
  kiln_operation_init(&kiln_layernorm_operation, &args.header, sizeof args);
  args.x = s->x;
  args.residual = s->change;
  args.weight = norm->weight;
  args.bias = norm->bias;
  args.mask = p->args.mask;
  args.out = out;
  args.eps = p->model->config.eps;
  return args;
}

static kiln_status normalize(const kiln_piece *p, kiln_layernorm_args args) {
  kiln_tensor *by_token[] = {&args.x, &args.residual, &args.mask, &args.out, &args.copy};
  for (int i = 0; i < KILN_COUNT(by_token) && knobs_of(p)->reverses; i++) reverse_tokens(by_token[i]);
  return kiln_piece_call(p, &kiln_layernorm_operation, &args.header);
}

/* What stands in for a norm that the model lacks. */
static kiln_status clear_padding(const kiln_piece *p, kiln_tensor x, kiln_tensor out) {
  kiln_convert_args args;
  kiln_operation_init(&kiln_convert_operation, &args.header, sizeof args);
  args.x = x;
  args.mask = kiln_tensor_insert_axis(p->args.mask, 2, x.shape[2]);
  args.out = out;
  return kiln_job_call(p->job, &kiln_convert_operation, &args.header);
}

/* A split stream starts from the input, so it needs no packed copy. */
static kiln_status gather(const kiln_piece *p, const kiln_module *norm, stream *s) {
  *s = (stream){.x = p->residual, .split = s->split};
  return kiln_stream_gather(p, norm, !splits(&p->model->config, knobs_of(p)));
}

/* Gives a sublayer its operand, and leaves the stream with no change to add. A post-norm replaces the stream. */
static kiln_status open_sublayer(const kiln_piece *p, const kiln_module *norm, stream *s, kiln_tensor *operand) {
  bool adds_to_split = splits(&p->model->config, knobs_of(p)) && kiln_tensor_present(&s->change);
  const stream before = *s;
  s->change = (kiln_tensor){0};
  *operand = adds_to_split ? s->split.normed : p->operand;
  if (adds_to_split) return kiln_split_add(p, &s->split, before.change, norm, false);
  if (s->to_gather) return gather(p, norm, s);
  if (!norm) return clear_padding(p, s->x, p->operand);
  kiln_layernorm_args args = norm_of(p, norm, &before, p->operand);
  if (p->model->config.post_norm) {
    args.out = s->x = p->residual;
    args.copy = p->operand;
  }
  return normalize(p, args);
}

static kiln_status close_sublayer(const kiln_piece *p, const kiln_module *module, kiln_tensor operand, stream *s) {
  if (knobs_of(p)->defers) {
    s->change = kiln_piece_extra(p, 0, p->model->config.width);
    return kiln_piece_linear(p, module, operand, KILN_NO_ACTIVATION, NULL, s->change);
  }
  kiln_tensor x = s->x;
  s->x = p->residual;
  return kiln_piece_linear(p, module, operand, KILN_NO_ACTIVATION, &x, p->residual);
}

static kiln_status run_attention(const kiln_piece *p, const kiln_module *modules, const kiln_module *opening,
                                 stream *s) {
  kiln_tensor qkv = kiln_piece_extra(p, 0, 3 * p->model->config.width), operand;
  KILN_TRY(open_sublayer(p, opening, s, &operand));
  KILN_TRY(kiln_piece_linear(p, &modules[KILN_QKV], operand, KILN_NO_ACTIVATION, NULL, qkv));
  KILN_TRY(kiln_piece_attend(p, qkv));
  return close_sublayer(p, &modules[KILN_OUT_PROJ], p->operand, s);
}

static kiln_status run_ffn(const kiln_piece *p, const kiln_module *modules, stream *s) {
  const kiln_config *config = &p->model->config;
  kiln_tensor hidden = kiln_piece_extra(p, knobs_of(p)->defers ? 2 * config->width : 0, config->ffn_width), operand;
  KILN_TRY(open_sublayer(p, &modules[config->post_norm ? KILN_NORM1 : KILN_NORM2], s, &operand));
  KILN_TRY(kiln_piece_linear(p, &modules[KILN_FFN_IN], operand, config->activation, NULL, hidden));
  return close_sublayer(p, &modules[KILN_FFN_OUT], hidden, s);
}

/* From the stream to the output, through a norm or NULL. */
static kiln_status close_stack(const kiln_piece *p, const kiln_module *norm, stream *s) {
  if (splits(&p->model->config, knobs_of(p))) return kiln_split_add(p, &s->split, s->change, norm, true);
  if (knobs_of(p)->packs) return kiln_stream_scatter(p, s->change, norm);
  return norm ? normalize(p, norm_of(p, norm, s, p->output)) : clear_padding(p, s->x, p->output);
}

/* A post-norm layer's last norm is run as the opening of the next. */
static kiln_status run_stack(const kiln_piece *p, stream *s) {
  const kiln_model *model = p->model;
  const kiln_config *config = &model->config;
  kiln_piece attention = kiln_piece_at(p, KILN_ATTENTION_STAGE), ffn = kiln_piece_at(p, KILN_FFN_STAGE);
  const kiln_module *pending = kiln_plan_embedding_norm(p->call);
  for (int64_t layer = 0; layer < config->layers; layer++) {
    const kiln_module *modules = model->layers[layer];
    KILN_TRY(run_attention(&attention, modules, config->post_norm ? pending : &modules[KILN_NORM1], s));
    KILN_TRY(run_ffn(&ffn, modules, s));
    pending = &modules[KILN_NORM2];
  }
  if (!config->final_norm) return close_stack(p, config->post_norm ? pending : NULL, s);
  if (config->post_norm) {
    KILN_TRY(normalize(p, norm_of(p, pending, s, p->residual)));
    *s = (stream){.x = p->residual};
  }
  return close_stack(p, &model->final_norm, s);
}

static kiln_status run_layers(const kiln_piece *piece) {
  const kiln_config *config = &piece->model->config;
  const knobs *k = knobs_of(piece);
  kiln_piece p = *piece;
  stream s = {.x = p.input, .to_gather = k->packs};
  if (splits(config, k)) {
    s.split = kiln_split_start(&p, stream_offset(p.call, k));
  } else if (k->packs) {
    p.residual = kiln_piece_extra(&p, stream_offset(p.call, k), config->width);
    p.residual.dtype = KILN_FLOAT32;
  }
  return run_stack(&p, &s);
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  const kiln_config *model = kiln_call_config(call);
  const knobs *k = config;
  kiln_piece_plan plan = {.piece_kib = k->piece_kib,
                          .residual = !stream_bytes(model, k),
                          .operand = true,
                          .packs = k->packs,
                          .extra_bytes = stream_offset(call, k) + stream_bytes(model, k),
                          .run_layers = run_layers};
  return kiln_plan_run(job, call, config, plan);
}

const kiln_family kiln_transformer_cpu = {.name = "transformer_cpu",
                                          .operation = &kiln_transformer_operation,
                                          .tier = KILN_TIER_CPU,
                                          .composite = true,
                                          .knobs = {"piece_kib", "reverses", "defers", "packs"},
                                          .configs = configs,
                                          .config_count = 1,
                                          .run = run};

/* The plain configuration serves every call. Reversing and deferring are about L2, so they are tried only on residuals
 * near its size. That is judged for a whole bucket, so that a warmed plan serves all of it. */
static const char *declines(const kiln_call *call, const void *config) {
  const knobs *k = config;
  const kiln_config *model = kiln_call_config(call);
  double tokens = (double)kiln_bucket_of(call->size[TRANSFORMER_B]) * (double)kiln_bucket_of(call->size[TRANSFORMER_S]);
  double share = 4 * tokens * (double)model->width / (double)call->target->l2_bytes;
  if ((k->reverses || k->defers) && share > 8) return "the residual is far larger than L2";
  if ((k->reverses && share < 0.25) || (k->defers && share < 0.0625)) return "the residual is far smaller than L2";
  if (k->defers && kiln_plan_dtype(call) != KILN_FLOAT16) return "it defers sums only in float16";
  if (k->defers && call->size[TRANSFORMER_WIDE] & KILN_WIDE_RESULTS) return "deferring would miss the model's budget";
  if (stream_bytes(model, k) && !kiln_stream_fits(model->width))
    return "it needs a width that is a multiple of 8, up to 8192";
  if (splits(model, k) && !model->final_norm) return "no norm follows the last layer";
  return k->packs ? kiln_pack_declines(call) : NULL;
}

/* Six launches besides attention, and their products and traffic. Packing adds launches, and a load to each. */
static double estimate(const kiln_call *call, const void *config) {
  const knobs *k = config;
  const kiln_config *model = kiln_call_config(call);
  double tokens = kiln_pack_expected_tokens(call, k->packs);
  double width = (double)model->width, ffn_width = (double)model->ffn_width, sms = call->target->sm_count;
  double products = tokens * width * (8 * width + 4 * ffn_width) / 5e6 / sms;
  double traffic = tokens * (42 * width + 4 * ffn_width) / 3e6 * (splits(model, k) ? 0.85 : k->reverses ? 0.95 : 1);
  return 4 * k->packs + (double)model->layers *
                            (12 + 1.5 * k->packs + hypot(products, traffic) + kiln_plan_attention_time(call, k->packs));
}

const kiln_family kiln_transformer_steps = {.name = "transformer_steps",
                                            .operation = &kiln_transformer_operation,
                                            .tier = KILN_TIER_TUNED,
                                            .composite = true,
                                            .graph = true,
                                            .knobs = {"piece_kib", "reverses", "defers", "packs"},
                                            .configs = configs,
                                            .config_count = KILN_COUNT(configs),
                                            .declines = declines,
                                            .estimate = estimate,
                                            .run = run};

kiln_operator kiln_deferring_steps(void) {
  int index = 0;
  while (!configs[index].defers) index++;
  return kiln_family_operator(&kiln_transformer_steps, index);
}
