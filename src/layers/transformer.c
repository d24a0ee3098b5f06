#include "layers/transformer.h"

#include "base/integer.h"
#include "layers/precision.h"

#include <inttypes.h>

/* From V on they are the model's. They are sizes of the call because they decide which kernels run. */
enum { B = TRANSFORMER_B, S, D, V, POSITIONS, HEADS, FFN_WIDTH, LAYERS, CAUSAL, ACTIVATION, OPERAND_DTYPE };

static const kiln_dimension dimensions[] = {
    [B] = {.name = "B", .run_time = true},
    [S] = {.name = "S", .run_time = true},
    [D] = {.name = "D"},
    [V] = {.name = "V"},
    [POSITIONS] = {.name = "P"},
    [HEADS] = {.name = "H"},
    [FFN_WIDTH] = {.name = "F"},
    [LAYERS] = {.name = "layers"},
    [CAUSAL] = {.name = "causal"},
    [ACTIVATION] = {.name = "activation"},
    [OPERAND_DTYPE] = {.name = "operand_dtype"},
};

#define FIELD(member, type) KILN_FIELD(kiln_transformer_args, member, KILN_FIELD_##type)
#define X offsetof(kiln_transformer_args, x)

static const kiln_field fields[] = {
    {FIELD(model, HANDLE)},
    {FIELD(x, INPUT), .optional = true, .shape = {B, S, D}, .dtypes = KILN_FLOATS},
    {FIELD(ids, INPUT), .optional = true, .shape = {B, S}, .dtypes = KILN_INDICES, .any_layout = true},
    {FIELD(mask, INPUT), .optional = true, .shape = {B, S}, .dtypes = KILN_DTYPE_BIT(KILN_BOOL), .any_layout = true},
    {FIELD(out, OUTPUT), .shape = {B, S, D}, .dtypes = KILN_FLOATS, .like = X, .may_be = {X}},
    {FIELD(logits, OUTPUT), .optional = true, .shape = {B, S, V}, .dtypes = KILN_FLOATS},
    {FIELD(last_logits, OUTPUT), .optional = true, .shape = {B, V}, .dtypes = KILN_FLOATS},
};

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
  if ((wants_last || kiln_tensor_present(&args->logits)) && !config->vocabulary)
    return KILN_FAIL(KILN_INVALID, "the model has no language head, so it gives no logits");
  if (wants_last && call->size[S] == 0) return KILN_FAIL(KILN_INVALID, "last_logits needs at least one token");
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

const kiln_operation kiln_transformer_operation = {
    .id = KILN_OP_TRANSFORMER,
    .name = "transformer",
    .summary = "a model's stack of layers, from hidden states or token ids",
    .args_size = sizeof(kiln_transformer_args),
    .dimensions = dimensions,
    .dimension_count = KILN_COUNT(dimensions),
    .fields = fields,
    .field_count = KILN_COUNT(fields),
    .check = check,
    .flops = flops,
};
