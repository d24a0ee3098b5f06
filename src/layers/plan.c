#include "layers/plan.h"

#include "base/integer.h"
#include "layers/pack.h"
#include "ops/attention/attention.h"
#include "ops/convert/convert.h"
#include "ops/embedding/embedding.h"
#include "ops/gemm/gemm.h"
#include "ops/pool/pool.h"

#include <math.h>

enum { MAX_PIECE_TOKENS = 1 << 30 }; /* so that kernels can count them in an int */

/* ---- Child calls ---- */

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

kiln_status kiln_piece_call(const kiln_piece *piece, const kiln_operation *operation, const kiln_header *args) {
  return kiln_job_call_packed(piece->job, operation, args, args, piece->packing);
}

static void start_linear(kiln_gemm_args *args, const kiln_module *module, kiln_tensor x, kiln_tensor out) {
  kiln_operation_init(&kiln_gemm_operation, &args->header, sizeof *args);
  args->a = x;
  args->b = kiln_tensor_transpose(x.dtype == KILN_FLOAT32 ? module->weight : module->narrow, 0, 1);
  args->bias = module->bias;
  args->out = out;
}

kiln_status kiln_piece_linear(const kiln_piece *piece, const kiln_module *module, kiln_tensor x, int32_t activation,
                              const kiln_tensor *residual, kiln_tensor out) {
  kiln_gemm_args args;
  start_linear(&args, module, x, out);
  args.activation = activation;
  kiln_tensor c = residual ? *residual : args.c;
  args.c = c;
  if (flatten(&x) && flatten(&c) && flatten(&out))
    args.a = x, args.c = c, args.out = out;
  else
    args.b = kiln_tensor_insert_axis(args.b, 0, args.a.shape[0]);
  return kiln_piece_call(piece, &kiln_gemm_operation, &args.header);
}

/* The `index`th run of the model's width in a tensor's rows, as [..., heads, head size]. */
static kiln_tensor heads_of(const kiln_config *config, kiln_tensor tensor, int index) {
  int axis = tensor.rank - 1;
  return kiln_tensor_split_axis(kiln_tensor_slice(tensor, axis, index * config->width, config->width), axis,
                                config->heads);
}

static kiln_attention_args attention_of(const kiln_config *config, kiln_tensor qkv, kiln_tensor out) {
  kiln_attention_args args;
  kiln_operation_init(&kiln_attention_operation, &args.header, sizeof args);
  args.q = heads_of(config, qkv, 0);
  args.k = heads_of(config, qkv, 1);
  args.v = heads_of(config, qkv, 2);
  args.out = heads_of(config, out, 0);
  args.causal = config->causal;
  return args;
}

kiln_status kiln_piece_attend(const kiln_piece *piece, kiln_tensor qkv) {
  const kiln_config *config = &piece->model->config;
  kiln_tensor out = piece->operand;
  kiln_attention_args padded = attention_of(config, qkv, out);
  padded.mask = piece->args.mask;
  if (!kiln_piece_packed(piece)) return kiln_job_call(piece->job, &kiln_attention_operation, &padded.header);
  flatten(&qkv), flatten(&out);
  kiln_attention_args packed = attention_of(config, qkv, out);
  packed.cu_seqlens_q = piece->offsets;
  return kiln_job_call_packed(piece->job, &kiln_attention_operation, &packed.header, &padded.header, piece->packing);
}

double kiln_plan_attention_time(const kiln_call *call, bool packs) {
  const kiln_config *config = kiln_call_config(call);
  double rows = (double)kiln_round_up(call->size[TRANSFORMER_S], 64), keys = config->causal ? rows / 2 + 96 : rows + 64;
  double share = kiln_pack_expected_share(packs);
  double scores = (double)call->size[TRANSFORMER_B] * (double)config->heads * share * rows * share * keys;
  return 3 + scores * fmax(80, (double)config->width / (double)config->heads) / 1e6 / call->target->sm_count;
}

/* ---- Before and after the layers ---- */

static kiln_status embed(const kiln_piece *piece) {
  kiln_embedding_args args;
  kiln_operation_init(&kiln_embedding_operation, &args.header, sizeof args);
  args.ids = piece->args.ids;
  args.weight = piece->model->tokens.weight;
  args.position_weight = piece->model->positions.weight;
  args.type_ids = piece->args.type_ids;
  args.type_weight = piece->model->token_types.weight;
  args.out = piece->residual;
  return kiln_job_call(piece->job, &kiln_embedding_operation, &args.header);
}

static kiln_status pool(const kiln_piece *piece, kiln_pooling pooling, bool normalize, kiln_tensor out) {
  kiln_pool_args args;
  kiln_operation_init(&kiln_pool_operation, &args.header, sizeof args);
  args.x = piece->output;
  args.mask = piece->args.mask;
  args.out = out;
  args.pooling = pooling;
  args.normalize = normalize;
  return kiln_job_call(piece->job, &kiln_pool_operation, &args.header);
}

static kiln_status run_language_head(const kiln_piece *piece) {
  const kiln_model *model = piece->model;
  const kiln_transformer_args *args = &piece->args;
  const kiln_module *head = kiln_tensor_present(&model->head.weight) ? &model->head : &model->tokens;
  if (kiln_tensor_present(&args->logits)) {
    KILN_TRY(kiln_job_convert(piece->job, piece->output, piece->operand));
    KILN_TRY(kiln_piece_linear(piece, head, piece->operand, KILN_NO_ACTIVATION, NULL, args->logits));
  }
  if (!kiln_tensor_present(&args->last_logits)) return KILN_OK;
  KILN_TRY(pool(piece, KILN_POOL_LAST, false, piece->summary));
  return kiln_piece_linear(piece, head, piece->summary, KILN_NO_ACTIVATION, NULL, args->last_logits);
}

static kiln_status run_classifier(const kiln_piece *piece) {
  kiln_tensor first = kiln_tensor_slice(piece->operand, 1, 0, 1), summary = piece->summary;
  KILN_TRY(kiln_job_convert(piece->job, kiln_tensor_slice(piece->output, 1, 0, 1), first));
  flatten(&first);
  kiln_gemm_args args;
  start_linear(&args, &piece->model->pooler, first, summary);
  args.epilogue = "D = tanh(accum)";
  KILN_TRY(kiln_job_call(piece->job, &kiln_gemm_operation, &args.header));
  return kiln_piece_linear(piece, &piece->model->classifier, summary, KILN_NO_ACTIVATION, NULL,
                           piece->args.class_logits);
}

/* ---- Pieces ---- */

/* One copy costs less than slower kernels in the first layer and the last. */
static bool usable(const kiln_tensor *tensor) {
  return kiln_tensor_present(tensor) && kiln_tensor_dense(tensor) && kiln_tensor_vectorizable(tensor, 2);
}

/* A head reads the final states before they are rounded. */
static bool writes_out(const kiln_transformer_args *args) {
  bool heads = kiln_wants_head(args) || kiln_tensor_present(&args->pooled);
  return usable(&args->out) && (args->out.dtype == KILN_FLOAT32 || !heads);
}

static kiln_status run_layers(kiln_piece piece, const kiln_piece_plan *plan, kiln_tensor lists) {
  if (plan->packs) KILN_TRY(kiln_pack(&piece, lists));
  return plan->run_layers(&piece);
}

static kiln_status run_piece(kiln_piece *piece, const kiln_piece_plan *plan, kiln_tensor lists) {
  const kiln_transformer_args *args = &piece->args, *whole = kiln_call_args(piece->call);
  piece->input = usable(&whole->x) ? args->x : piece->residual;
  piece->output = writes_out(whole) ? args->out : piece->residual;
  if (kiln_tensor_present(&args->ids))
    KILN_TRY(embed(piece));
  else if (!usable(&whole->x))
    KILN_TRY(kiln_job_convert(piece->job, args->x, piece->residual));
  KILN_TRY(run_layers(*piece, plan, lists));
  if (!writes_out(whole)) KILN_TRY(kiln_job_convert(piece->job, piece->output, args->out));
  const kiln_config *config = &piece->model->config;
  if (kiln_tensor_present(&args->pooled)) KILN_TRY(pool(piece, config->pooling, config->normalizes, args->pooled));
  kiln_piece head = kiln_piece_at(piece, KILN_HEAD_STAGE);
  if (kiln_tensor_present(&args->class_logits)) KILN_TRY(run_classifier(&head));
  return kiln_wants_logits(args) ? run_language_head(&head) : KILN_OK;
}

static kiln_piece slice_piece(kiln_piece piece, int64_t first, int64_t count) {
  kiln_transformer_args *args = &piece.args;
  kiln_tensor *given[] = {&args->x,           &args->ids,      &args->mask,   &args->out,          &args->logits,
                          &args->last_logits, &args->type_ids, &args->pooled, &args->class_logits, NULL};
  for (int i = 0; given[i]; i++) *given[i] = kiln_tensor_slice(*given[i], 0, first, count);
  piece.residual = kiln_tensor_slice(piece.residual, 0, 0, count);
  piece.operand = kiln_tensor_slice(piece.operand, 0, 0, count);
  piece.summary = kiln_tensor_slice(piece.summary, 0, 0, count);
  return piece;
}

kiln_dtype kiln_plan_dtype(const kiln_call *call) {
  const kiln_transformer_args *args = kiln_call_args(call);
  kiln_dtype dtype = kiln_call_operand_dtype(call, KILN_FLOAT32);
  return dtype == args->model->operand_dtype && !kiln_wide_stages(call) ? dtype : KILN_FLOAT32;
}

kiln_piece kiln_piece_at(const kiln_piece *piece, unsigned stage) {
  kiln_piece staged = *piece;
  int64_t wide = kiln_wide_stages(piece->call);
  if (!wide || wide & stage) return staged;
  staged.operand.dtype = piece->model->operand_dtype;
  if (kiln_tensor_present(&staged.summary)) staged.summary.dtype = piece->model->operand_dtype;
  return staged;
}

const kiln_module *kiln_plan_embedding_norm(const kiln_call *call) {
  const kiln_transformer_args *args = kiln_call_args(call);
  const kiln_module *norm = &args->model->embedding_norm;
  return kiln_tensor_present(&args->ids) && kiln_tensor_present(&norm->weight) ? norm : NULL;
}

kiln_tensor kiln_piece_extra(const kiln_piece *piece, int64_t offset, int64_t columns) {
  const int64_t shape[] = {piece->input.shape[0], piece->input.shape[1], columns};
  void *data = (void *)((uintptr_t)piece->extra + (uintptr_t)(offset * shape[0] * shape[1]));
  return kiln_tensor_view(data, piece->operand.dtype, piece->call->device, 3, shape);
}

kiln_status kiln_plan_run(kiln_job *job, const kiln_call *call, const void *knobs, kiln_piece_plan plan) {
  const kiln_transformer_args *args = kiln_call_args(call);
  int64_t batch = args->out.shape[0], length = args->out.shape[1], width = args->out.shape[2];
  kiln_dtype dtype = kiln_plan_dtype(call);
  if (kiln_wide_stages(call)) kiln_job_set_precision(job, kiln_wide_precision(call->size[TRANSFORMER_WIDE]));
  plan.residual |= !usable(&args->x) || !writes_out(args);
  plan.operand |= kiln_wants_head(args);

  int64_t token_bytes = width * (plan.residual ? 4 : 0) + width * (plan.operand ? kiln_dtype_size(dtype) : 0);
  int64_t tokens = ((int64_t)plan.piece_kib << 10) / kiln_max(1, token_bytes + plan.extra_bytes);
  int64_t pieces = kiln_ceil_div(batch, kiln_max(1, kiln_min(tokens, MAX_PIECE_TOKENS) / length));
  const int64_t sequences = kiln_ceil_div(batch, pieces), shape[] = {sequences, length, width};

  kiln_piece whole = {.job = job, .call = call, .knobs = knobs, .model = args->model, .args = *args};
  if (plan.residual) whole.residual = kiln_job_scratch(job, KILN_FLOAT32, 3, shape);
  if (plan.operand) whole.operand = kiln_job_scratch(job, dtype, 3, shape);
  if (kiln_tensor_present(&args->class_logits) || kiln_tensor_present(&args->last_logits))
    whole.summary = kiln_job_scratch(job, dtype, 2, (int64_t[]){sequences, width});
  if (plan.extra_bytes) {
    int64_t bytes = kiln_round_up(sequences * length, kiln_max(1, plan.extra_tokens)) * plan.extra_bytes;
    whole.extra = kiln_job_scratch(job, KILN_BOOL, 1, &bytes).data;
  }
  kiln_tensor lists = plan.packs ? kiln_pack_scratch(job, sequences, length) : (kiln_tensor){0};
  for (int64_t first = 0; first < batch; first += sequences) {
    kiln_piece piece = slice_piece(whole, first, kiln_min(sequences, batch - first));
    KILN_TRY(run_piece(&piece, &plan, lists));
  }
  return KILN_OK;
}
