#include "layers/transformer.h"

#include "base/integer.h"
#include "layers/invent.h"
#include "layers/precision.h"
#include "ops/table.h"

#include <inttypes.h>

/* From V on they are the model's. They are sizes of the call because they decide which kernels run. */
enum {
  B = TRANSFORMER_B,
  S,
  WIDE,
  D,
  V,
  POSITIONS,
  HEADS,
  FFN_WIDTH,
  LAYERS,
  CAUSAL,
  ACTIVATION,
  OPERAND_DTYPE,
  LABELS,
  POST_NORM
};

static const kiln_dimension dimensions[] = {
    [B] = {.name = "B", .example = 64, .run_time = true},
    [S] = {.name = "S", .example = 128, .run_time = true},
    [WIDE] = {.name = "wide", .max = KILN_ALL_STAGES | KILN_WIDE_IS_TF32 | KILN_WIDE_RESULTS},
    [D] = {.name = "D", .example = 128, .max = KILN_MAX_MODEL_SIZE},
    [V] = {.name = "V", .max = KILN_MAX_MODEL_SIZE},
    [POSITIONS] = {.name = "P", .max = KILN_MAX_MODEL_SIZE},
    [HEADS] = {.name = "H", .example = 4},
    [FFN_WIDTH] = {.name = "F", .example = 512, .max = KILN_MAX_MODEL_SIZE},
    [LAYERS] = {.name = "layers", .example = 4, .max = KILN_MAX_LAYERS},
    [CAUSAL] = {.name = "causal", .max = 1},
    [ACTIVATION] = {.name = "activation", .example = KILN_GELU, .max = KILN_GELU_TANH},
    [OPERAND_DTYPE] = {.name = "operand_dtype", .example = KILN_FLOAT16},
    [LABELS] = {.name = "C", .max = KILN_MAX_MODEL_SIZE},
    [POST_NORM] = {.name = "post_norm", .max = 1},
};

static double first_type(const int64_t *size, int64_t index, kiln_random *random) {
  (void)size, (void)index, (void)random;
  return 0;
}

#define ARGS kiln_transformer_args
static const kiln_field fields[] = {
    {SCALAR(model, HANDLE)},
    {INPUT(x), .optional = true, .shape = {B, S, D}, .dtypes = KILN_FLOATS},
    {INPUT(ids), .optional = true, .shape = {B, S}, .dtypes = KILN_INDICES, .any_layout = true, .fill = KILN_FILL_INDEX,
     .fill_by = V},
    {INPUT(mask), .optional = true, .shape = {B, S}, ONLY(KILN_BOOL), .any_layout = true, .fill = KILN_FILL_MASK},
    {OUTPUT(out), .shape = {B, S, D}, .dtypes = KILN_FLOATS, .like = AT(x), .may_be = {AT(x)}},
    {OUTPUT(logits), .optional = true, .shape = {B, S, V}, .dtypes = KILN_FLOATS},
    {OUTPUT(last_logits), .optional = true, .shape = {B, V}, .dtypes = KILN_FLOATS},
    {INPUT(type_ids), .optional = true, .shape = {B, S}, .dtypes = KILN_INDICES, .any_layout = true,
     .make = first_type},
    {OUTPUT(pooled), .optional = true, .shape = {B, D}, .dtypes = KILN_FLOATS, .any_layout = true},
    {OUTPUT(class_logits), .optional = true, .shape = {B, LABELS}, .dtypes = KILN_FLOATS},
};

/* Between them they have each kind of head, norm, activation and input that the kernels tell apart. */
static const char *const variants[] = {"layers=2 D=128 H=4 F=128 causal=1 x=dense",
                                       "layers=2 D=32 H=4 F=40 post_norm=1 V=50 P=1024 C=3 ids=int32 mask=bool",
                                       "layers=2 D=96 H=2 F=200 causal=1 activation=5 V=50 P=1024 ids=int64",
                                       "layers=1 D=256 H=4 F=300 activation=1 x=dense mask=bool",
                                       "layers=3 D=64 H=1 F=64 post_norm=1 operand_dtype=3 x=dense",
                                       NULL};

static kiln_status check_inputs(const kiln_call *call, const kiln_transformer_args *args) {
  const kiln_config *config = &args->model->config;
  bool from_ids = kiln_tensor_present(&args->ids), wants_last = kiln_tensor_present(&args->last_logits);
  if (from_ids == kiln_tensor_present(&args->x))
    return KILN_FAIL(KILN_INVALID, "exactly one of x and ids must be given");
  if (call->device != args->model->device)
    return KILN_FAIL(KILN_INVALID, "%s is on device %d but the model is on device %d (%d is the CPU)",
                     from_ids ? "ids" : "x", call->device, args->model->device, KILN_CPU);
  if (!from_ids && call->size[D] != config->width)
    return KILN_FAIL(KILN_INVALID, "x is %s but the model's width is %" PRId64, kiln_tensor_shape_text(&args->x).text,
                     config->width);
  if (from_ids && !config->vocabulary)
    return KILN_FAIL(KILN_INVALID, "the model has no embeddings, so it takes x and not token ids");
  if (from_ids && call->size[S] > config->positions)
    return KILN_FAIL(KILN_INVALID, "ids is %s but the model has only %" PRId64 " positions",
                     kiln_tensor_shape_text(&args->ids).text, config->positions);
  if ((wants_last || kiln_tensor_present(&args->logits)) && !kiln_config_has_language_head(config))
    return KILN_FAIL(KILN_INVALID, "the model has no language head, so it gives no logits");
  if (kiln_tensor_present(&args->type_ids) && !(from_ids && config->token_types))
    return KILN_FAIL(KILN_INVALID, "type_ids are given, but %s",
                     from_ids ? "the model has no token types" : "ids are not");
  if (kiln_tensor_present(&args->class_logits) && !config->labels)
    return KILN_FAIL(KILN_INVALID, "the model has no classification head, so it gives no class_logits");
  const char *per_sequence = wants_last                                 ? "last_logits"
                             : kiln_tensor_present(&args->pooled)       ? "pooled"
                             : kiln_tensor_present(&args->class_logits) ? "class_logits"
                                                                        : NULL;
  if (per_sequence && call->size[S] == 0) return KILN_FAIL(KILN_INVALID, "%s needs at least one token", per_sequence);
  return KILN_OK;
}

static kiln_status check(kiln_call *call) {
  const kiln_transformer_args *args = kiln_call_args(call);
  const kiln_model *model = args->model;
  KILN_TRY(check_inputs(call, args));

  const kiln_config *config = &model->config;
  call->size[D] = config->width;
  call->size[V] = config->vocabulary;
  call->size[POSITIONS] = config->positions;
  call->size[HEADS] = config->heads;
  call->size[FFN_WIDTH] = config->ffn_width;
  call->size[LAYERS] = config->layers;
  call->size[CAUSAL] = config->causal;
  call->size[ACTIVATION] = config->activation;
  call->size[LABELS] = config->labels;
  call->size[POST_NORM] = config->post_norm;
  call->size[OPERAND_DTYPE] = model->operand_dtype;
  kiln_model_settle_precision(model, call);
  return KILN_OK;
}

static double flops(const kiln_call *call) {
  const kiln_transformer_args *args = kiln_call_args(call);
  double batch = (double)call->size[B], length = (double)call->size[S], width = (double)call->size[D];
  double keys = call->size[CAUSAL] ? (length + 1) / 2 : length;
  double token_in_layer = 2 * width * (4 * width + 2 * (double)call->size[FFN_WIDTH] + 2 * keys);
  double head_rows = length * kiln_tensor_present(&args->logits) + kiln_tensor_present(&args->last_logits);
  return batch * (length * (double)call->size[LAYERS] * token_in_layer + head_rows * 2 * width * (double)call->size[V]);
}

/* With post-norm it is a BERT. */
static kiln_status make_handle(const int64_t *size, int device, bool hollow, void **handle) {
  for (int d = WIDE; d < KILN_COUNT(dimensions); d++) {
    if (size[d] < (dimensions[d].example > 0) || (dimensions[d].max && size[d] > dimensions[d].max))
      return KILN_FAIL(KILN_INVALID, "transformer: no model has %s=%" PRId64, dimensions[d].name, size[d]);
  }
  if (size[D] % size[HEADS] || size[OPERAND_DTYPE] > KILN_BFLOAT16)
    return KILN_FAIL(KILN_INVALID,
                     "transformer: H must divide D, and operand_dtype must be 1 (fp32), 2 (fp16) or 3 (bf16)");
  kiln_config config = kiln_config_of(size[POST_NORM] ? KILN_MODEL_BERT : KILN_MODEL_KILN);
  config.width = size[D];
  config.vocabulary = size[V];
  config.positions = size[POSITIONS];
  config.token_types = size[POST_NORM] && size[V];
  config.labels = size[LABELS];
  config.heads = size[HEADS];
  config.ffn_width = size[FFN_WIDTH];
  config.layers = size[LAYERS];
  config.causal = (int32_t)size[CAUSAL];
  config.activation = (int32_t)size[ACTIVATION];
  kiln_model *model = NULL;
  KILN_TRY(kiln_model_invent(&config, device == KILN_CPU ? KILN_FLOAT32 : (kiln_dtype)size[OPERAND_DTYPE], device,
                             hollow, &model));
  model->wide = (unsigned)size[WIDE];
  *handle = model;
  return KILN_OK;
}

static void destroy_handle(void *handle) { kiln_model_destroy(handle); }

const kiln_operation kiln_transformer_operation = {
    .id = KILN_OP_TRANSFORMER,
    .name = "transformer",
    .summary = "a model's stack of layers, from hidden states or token ids",
    TABLES(kiln_transformer_args, dimensions, fields),
    .variants = variants,
    .check = check,
    .products = 3, /* there are many more, but each adds only a part of the residual */
    .flops = flops,
    .make_handle = make_handle,
    .destroy_handle = destroy_handle,
};
