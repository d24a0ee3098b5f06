/* The Transformer as seven child calls a layer.
 *
 * The residual stream stays in fp32, and what enters a matrix product is in the operand dtype. Each norm writes 0 for
 * an invalid token and attention hides its key, so whatever its row of the residual holds reaches no other row. */
#include "base/integer.h"
#include "layers/transformer.h"
#include "operator/job.h"
#include "ops/attention/attention.h"
#include "ops/convert/convert.h"
#include "ops/embedding/embedding.h"
#include "ops/gemm/gemm.h"
#include "ops/norm/norm.h"

typedef struct {
  int piece_kib; /* a batch goes in pieces that need this much scratch memory, or one sequence at a time */
} steps_config;

static const steps_config configs[] = {{.piece_kib = 2 << 20}};

/* Some sequences of the batch. Each tensor is [sequences, length, ...]. */
typedef struct {
  kiln_job *job;
  const kiln_model *model;
  kiln_transformer_args args;
  kiln_tensor residual;
  kiln_tensor operand;     /* the result of a norm, or of attention */
  kiln_tensor qkv, hidden; /* never needed together, so they share their memory */
} piece;

/* ---- Steps ---- */

static kiln_status embed(const piece *p) {
  kiln_embedding_args args;
  kiln_operation_init(&kiln_embedding_operation, &args.header, sizeof args);
  args.ids = p->args.ids;
  args.weight = p->model->tokens.weight;
  args.position_weight = p->model->positions.weight;
  args.out = p->residual;
  return kiln_job_call(p->job, &kiln_embedding_operation, &args.header);
}

static kiln_status normalize(const piece *p, const kiln_module *norm, kiln_tensor x, kiln_tensor out) {
  kiln_layernorm_args args;
  kiln_operation_init(&kiln_layernorm_operation, &args.header, sizeof args);
  args.x = x;
  args.weight = norm->weight;
  args.bias = norm->bias;
  args.mask = p->args.mask;
  args.out = out;
  args.eps = p->model->config.eps;
  return kiln_job_call(p->job, &kiln_layernorm_operation, &args.header);
}

/* Makes [B, S, N] into [B * S, N], if its strides allow. */
static bool flatten(kiln_tensor *tensor) {
  int64_t pitch = 0;
  if (tensor->rank != 3) return true;
  if (!kiln_tensor_pitch(tensor, 2, &pitch)) return false;
  *tensor = (kiln_tensor){.data = tensor->data,
                          .dtype = tensor->dtype,
                          .device = tensor->device,
                          .rank = 2,
                          .shape = {tensor->shape[0] * tensor->shape[1], tensor->shape[2]},
                          .strides = {pitch, tensor->strides[2]}};
  return true;
}

/* out = activation(x weight' + bias) + residual, where the residual may be NULL. */
static kiln_status linear(const piece *p, const kiln_module *module, kiln_tensor x, int32_t activation,
                          const kiln_tensor *residual, kiln_tensor out) {
  kiln_gemm_args batched;
  kiln_operation_init(&kiln_gemm_operation, &batched.header, sizeof batched);
  batched.a = x;
  batched.b = kiln_tensor_transpose(x.dtype == KILN_FLOAT32 ? module->weight : module->narrow, 0, 1);
  batched.bias = module->bias;
  if (residual) batched.c = *residual;
  batched.out = out;
  batched.activation = activation;

  kiln_gemm_args flat = batched;
  if (flatten(&flat.a) && flatten(&flat.c) && flatten(&flat.out))
    return kiln_job_call(p->job, &kiln_gemm_operation, &flat.header);
  batched.b = kiln_tensor_insert_axis(batched.b, 0, x.shape[0]);
  return kiln_job_call(p->job, &kiln_gemm_operation, &batched.header);
}

/* The `index`th run of the model's width in a tensor's rows, as [B, S, heads, head size]. */
static kiln_tensor heads_of(const piece *p, kiln_tensor tensor, int index) {
  const kiln_config *config = &p->model->config;
  return kiln_tensor_split_axis(kiln_tensor_slice(tensor, 2, index * config->width, config->width), 2, config->heads);
}

static kiln_status attend(const piece *p) {
  kiln_attention_args args;
  kiln_operation_init(&kiln_attention_operation, &args.header, sizeof args);
  args.q = heads_of(p, p->qkv, 0);
  args.k = heads_of(p, p->qkv, 1);
  args.v = heads_of(p, p->qkv, 2);
  args.mask = p->args.mask;
  args.out = heads_of(p, p->operand, 0);
  args.causal = p->model->config.causal;
  return kiln_job_call(p->job, &kiln_attention_operation, &args.header);
}

/* ---- The stack ---- */

/* Leaves its result in the residual, which `x` may be. */
static kiln_status run_layer(const piece *p, const kiln_module *modules, const kiln_tensor *x) {
  KILN_TRY(normalize(p, &modules[KILN_NORM1], *x, p->operand));
  KILN_TRY(linear(p, &modules[KILN_QKV], p->operand, KILN_NO_ACTIVATION, NULL, p->qkv));
  KILN_TRY(attend(p));
  KILN_TRY(linear(p, &modules[KILN_OUT_PROJ], p->operand, KILN_NO_ACTIVATION, x, p->residual));
  KILN_TRY(normalize(p, &modules[KILN_NORM2], p->residual, p->operand));
  KILN_TRY(linear(p, &modules[KILN_FFN_IN], p->operand, p->model->config.activation, NULL, p->hidden));
  return linear(p, &modules[KILN_FFN_OUT], p->hidden, KILN_NO_ACTIVATION, &p->residual, p->residual);
}

/* It normalises again, since the caller's `out` may be in any dtype and layout. */
static kiln_status run_head(const piece *p) {
  const kiln_model *model = p->model;
  const kiln_module *head = kiln_tensor_present(&model->head.weight) ? &model->head : &model->tokens;
  bool all = kiln_tensor_present(&p->args.logits), last = kiln_tensor_present(&p->args.last_logits);
  if (all || last) KILN_TRY(normalize(p, &model->final_norm, p->residual, p->operand));
  if (all) KILN_TRY(linear(p, head, p->operand, KILN_NO_ACTIVATION, NULL, p->args.logits));
  if (!last) return KILN_OK;
  kiln_tensor last_rows = kiln_tensor_slice(p->operand, 1, p->operand.shape[1] - 1, 1);
  return linear(p, head, last_rows, KILN_NO_ACTIVATION, NULL, kiln_tensor_insert_axis(p->args.last_logits, 1, 1));
}

static kiln_status run_piece(const piece *p) {
  const kiln_tensor *x = &p->residual;
  if (kiln_tensor_present(&p->args.ids))
    KILN_TRY(embed(p));
  else if (kiln_tensor_dense(&p->args.x) && kiln_tensor_vectorizable(&p->args.x, 2))
    x = &p->args.x;
  else /* one copy costs less than slower kernels in the first layer */
    KILN_TRY(kiln_job_convert(p->job, p->args.x, p->residual));

  for (int64_t layer = 0; layer < p->model->config.layers; layer++)
    KILN_TRY(run_layer(p, p->model->layers[layer], layer ? &p->residual : x));
  KILN_TRY(normalize(p, &p->model->final_norm, p->residual, p->args.out));
  return run_head(p);
}

static piece slice_piece(piece p, int64_t first, int64_t count) {
  kiln_transformer_args *args = &p.args;
  kiln_tensor *given[] = {&args->x, &args->ids, &args->mask, &args->out, &args->logits, &args->last_logits, NULL};
  kiln_tensor *scratch[] = {&p.residual, &p.operand, &p.qkv, &p.hidden, NULL};
  for (int i = 0; given[i]; i++) *given[i] = kiln_tensor_slice(*given[i], 0, first, count);
  for (int i = 0; scratch[i]; i++) *scratch[i] = kiln_tensor_slice(*scratch[i], 0, 0, count);
  return p;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  const kiln_transformer_args *args = kiln_call_args(call);
  const kiln_model *model = args->model;
  int64_t batch = args->out.shape[0], length = args->out.shape[1];
  int64_t width = model->config.width, ffn_width = model->config.ffn_width, widest = kiln_max(3 * width, ffn_width);

  /* Under another precision than the model's, operands stay in fp32 and each operation rounds them as it may. */
  kiln_dtype dtype = kiln_call_operand_dtype(call, KILN_FLOAT32);
  if (dtype != model->operand_dtype) dtype = KILN_FLOAT32;

  int64_t token_bytes = width * kiln_dtype_size(KILN_FLOAT32) + (width + widest) * kiln_dtype_size(dtype);
  int64_t piece_bytes = (int64_t)((const steps_config *)config)->piece_kib << 10;
  int64_t pieces = kiln_ceil_div(batch, kiln_max(1, piece_bytes / token_bytes / length));
  int64_t sequences = kiln_ceil_div(batch, pieces);

  piece whole = {.job = job, .model = model, .args = *args};
  whole.residual = kiln_job_scratch(job, KILN_FLOAT32, 3, (int64_t[]){sequences, length, width});
  whole.operand = kiln_job_scratch(job, dtype, 3, (int64_t[]){sequences, length, width});
  kiln_tensor wide = kiln_job_scratch(job, dtype, 3, (int64_t[]){sequences, length, widest});
  whole.qkv = kiln_tensor_view(wide.data, dtype, wide.device, 3, (int64_t[]){sequences, length, 3 * width});
  whole.hidden = kiln_tensor_view(wide.data, dtype, wide.device, 3, (int64_t[]){sequences, length, ffn_width});
  for (int64_t first = 0; first < batch; first += sequences) {
    piece p = slice_piece(whole, first, kiln_min(sequences, batch - first));
    KILN_TRY(run_piece(&p));
  }
  return KILN_OK;
}

const kiln_family kiln_transformer_cpu = {.name = "transformer_cpu",
                                          .operation = &kiln_transformer_operation,
                                          .tier = KILN_TIER_CPU,
                                          .composite = true,
                                          .knobs = {"piece_kib"},
                                          .configs = configs,
                                          .config_count = KILN_COUNT(configs),
                                          .run = run};

const kiln_family kiln_transformer_steps = {.name = "transformer_steps",
                                            .operation = &kiln_transformer_operation,
                                            .tier = KILN_TIER_GENERAL,
                                            .composite = true,
                                            .graph = true,
                                            .knobs = {"piece_kib"},
                                            .configs = configs,
                                            .config_count = KILN_COUNT(configs),
                                            .run = run};
