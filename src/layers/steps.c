/* The plan for any model: a child call for each step of each layer.
 *
 * The residual stream stays in fp32, and what enters a matrix product is in the operand dtype. Each norm writes 0 for
 * an invalid token and attention hides its key, so whatever its row of the residual holds reaches no other row. */
#include "base/integer.h"
#include "layers/plan.h"
#include "ops/convert/convert.h"
#include "ops/norm/norm.h"

#include <math.h>

typedef struct {
  int piece_kib;
} knobs;

static const knobs configs[] = {{.piece_kib = KILN_PIECE_KIB}};

/* `copy` may be NULL. */
static kiln_status normalize(const kiln_piece *p, const kiln_module *norm, kiln_tensor x, kiln_tensor out,
                             const kiln_tensor *copy) {
  kiln_layernorm_args args;
  kiln_operation_init(&kiln_layernorm_operation, &args.header, sizeof args);
  args.x = x;
  args.weight = norm->weight;
  args.bias = norm->bias;
  args.mask = p->args.mask;
  args.out = out;
  if (copy) args.copy = *copy;
  args.eps = p->model->config.eps;
  return kiln_job_call(p->job, &kiln_layernorm_operation, &args.header);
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

/* Gives a sublayer its operand, from the stream `*x`. A post-norm also replaces the stream. */
static kiln_status open_sublayer(const kiln_piece *p, const kiln_module *norm, kiln_tensor *x) {
  kiln_tensor from = *x;
  if (!norm) return clear_padding(p, from, p->operand);
  if (!p->model->config.post_norm) return normalize(p, norm, from, p->operand, NULL);
  *x = p->residual;
  return normalize(p, norm, from, p->residual, &p->operand);
}

static kiln_status run_attention(const kiln_piece *p, const kiln_module *modules, const kiln_module *opening,
                                 kiln_tensor x) {
  kiln_tensor qkv = kiln_piece_extra(p, 0, 3 * p->model->config.width);
  KILN_TRY(open_sublayer(p, opening, &x));
  KILN_TRY(kiln_piece_linear(p, &modules[KILN_QKV], p->operand, KILN_NO_ACTIVATION, NULL, qkv));
  KILN_TRY(kiln_piece_attend(p, qkv));
  return kiln_piece_linear(p, &modules[KILN_OUT_PROJ], p->operand, KILN_NO_ACTIVATION, &x, p->residual);
}

static kiln_status run_ffn(const kiln_piece *p, const kiln_module *modules) {
  const kiln_config *config = &p->model->config;
  kiln_tensor x = p->residual, hidden = kiln_piece_extra(p, 0, config->ffn_width);
  KILN_TRY(open_sublayer(p, &modules[config->post_norm ? KILN_NORM1 : KILN_NORM2], &x));
  KILN_TRY(kiln_piece_linear(p, &modules[KILN_FFN_IN], p->operand, config->activation, NULL, hidden));
  return kiln_piece_linear(p, &modules[KILN_FFN_OUT], hidden, KILN_NO_ACTIVATION, &p->residual, p->residual);
}

/* A post-norm layer's last norm is run as the opening of the next. */
static kiln_status run_layers(const kiln_piece *p) {
  const kiln_model *model = p->model;
  const kiln_config *config = &model->config;
  kiln_piece attention = kiln_piece_at(p, KILN_ATTENTION_STAGE), ffn = kiln_piece_at(p, KILN_FFN_STAGE);
  const kiln_module *pending = kiln_plan_embedding_norm(p->call);
  for (int64_t layer = 0; layer < config->layers; layer++) {
    const kiln_module *modules = model->layers[layer];
    KILN_TRY(run_attention(&attention, modules, config->post_norm ? pending : &modules[KILN_NORM1],
                           layer ? p->residual : p->input));
    KILN_TRY(run_ffn(&ffn, modules));
    pending = &modules[KILN_NORM2];
  }
  if (config->post_norm)
    KILN_TRY(normalize(p, pending, p->residual, config->final_norm ? p->residual : p->output, NULL));
  if (config->final_norm) return normalize(p, &model->final_norm, p->residual, p->output, NULL);
  return config->post_norm ? KILN_OK : clear_padding(p, p->residual, p->output);
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  const kiln_config *model = kiln_call_config(call);
  int64_t widest = kiln_max(3 * model->width, model->ffn_width);
  kiln_piece_plan plan = {.piece_kib = ((const knobs *)config)->piece_kib,
                          .residual = true,
                          .operand = true,
                          .extra_bytes = widest * kiln_dtype_size(kiln_plan_dtype(call)),
                          .run_layers = run_layers};
  return kiln_plan_run(job, call, config, plan);
}

const kiln_family kiln_transformer_cpu = {.name = "transformer_cpu",
                                          .operation = &kiln_transformer_operation,
                                          .tier = KILN_TIER_CPU,
                                          .composite = true,
                                          .knobs = {"piece_kib"},
                                          .configs = configs,
                                          .config_count = KILN_COUNT(configs),
                                          .run = run};

/* Six launches besides attention, and their products and traffic. */
static double estimate(const kiln_call *call, const void *config) {
  (void)config;
  const kiln_config *model = kiln_call_config(call);
  double tokens = (double)call->size[TRANSFORMER_B] * (double)call->size[TRANSFORMER_S];
  double width = (double)model->width, ffn_width = (double)model->ffn_width, sms = call->target->sm_count;
  double products = tokens * width * (8 * width + 4 * ffn_width) / 5e6 / sms;
  double traffic = tokens * (42 * width + 4 * ffn_width) / 3e6;
  return (double)model->layers * (12 + hypot(products, traffic) + kiln_plan_attention_time(call));
}

const kiln_family kiln_transformer_steps = {.name = "transformer_steps",
                                            .operation = &kiln_transformer_operation,
                                            .tier = KILN_TIER_TUNED,
                                            .composite = true,
                                            .graph = true,
                                            .knobs = {"piece_kib"},
                                            .configs = configs,
                                            .config_count = KILN_COUNT(configs),
                                            .estimate = estimate,
                                            .run = run};
