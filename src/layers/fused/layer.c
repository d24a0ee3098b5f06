/* The plan with two launches a layer: attention, and all that lies between two attentions. */
#include "base/integer.h"
#include "layers/fused/launch.h"
#include "layers/pack.h"

#include <math.h>

typedef struct {
  int tiles; /* of 64 tokens, in a block */
  int packs; /* the layers take only the valid tokens */
} knobs;

static const knobs configs[] = {{2, 0}, {1, 0}, {2, 1}, {1, 1}};

enum { QKV_BYTES = 3 * 2, RESIDUAL_BYTES = 4 }; /* for each channel of a token */

static int shared_bytes(const kiln_call *call, const knobs *k) {
  const kiln_tape_layout layout = kiln_fused_layout(call);
  return k->tiles * TILE_ROWS * 2 * layout.width + (layout.opening_floats + layout.closing_floats) * (int)sizeof(float);
}

static int64_t round_tokens(const knobs *k) { return (int64_t)k->tiles * TILE_ROWS; }

static const char *declines(const kiln_call *call, const void *config) {
  const knobs *k = config;
  const char *reason = kiln_fused_declines(call);
  if (!reason && k->packs) reason = kiln_pack_declines(call);
  if (reason) return reason;
  return kiln_fused_stages(call, shared_bytes(call, k), k->tiles) ? NULL : "it would not fit in shared memory";
}

/* A launch is bound by its SMs, and overlaps only part of its tokens' traffic with that. */
static double estimate(const kiln_call *call, const void *config) {
  const knobs *k = config;
  const kiln_config *model = kiln_call_config(call);
  double tokens = kiln_pack_expected_tokens(call, k->packs);
  double turns = ceil(tokens / (double)round_tokens(k) / call->target->sm_count);
  double alone = kiln_fused_cycles(call) + 2000;
  double traffic = tokens * 16 * (double)model->width / 3e6;
  double launch = (k->packs ? 5 : 2) + hypot(turns * alone * (k->tiles > 1 ? 1.55 : 1) / 1600, traffic);
  return 3 + (double)model->layers * (launch + kiln_plan_attention_time(call, k->packs));
}

static int64_t tile(const void *config, int dimension) { return dimension == TRANSFORMER_S ? round_tokens(config) : 0; }

static kiln_status map_tokens(const kiln_piece *piece, tensor_map *map, const kiln_tensor *tensor, int chunk) {
  const int64_t shape[] = {1, tensor->shape[0] * tensor->shape[1], tensor->shape[2]};
  kiln_tensor flat = kiln_tensor_view(tensor->data, tensor->dtype, tensor->device, 3, shape);
  return kiln_job_tensor_map(piece->job, map, &flat, (kiln_box){.rows = 16, .columns = chunk});
}

/* The launch that closes the layer before `layer`, if there is one, and opens `layer`, if there is one. */
static kiln_status launch(const kiln_piece *piece, layer_params *params, int64_t layer) {
  const knobs *k = (const knobs *)piece->knobs;
  const kiln_model *model = piece->model;
  const kiln_tape_layout layout = kiln_fused_layout(piece->call);
  int closes = layer > 0;
  int64_t first_tile = layer * layout.opening_tiles + (layer - closes) * layout.closing_tiles;
  params->tiles = (const u8 *)model->tape + first_tile * layout.tile_bytes;
  params->vectors = model->tape_vectors + layer * layout.opening_floats + (layer - closes) * layout.closing_floats;
  kiln_kernel_spec kernel = {
      .file = "layers/fused/layer.cu",
      .entry = "transformer_layer",
      .shared_bytes = shared_bytes(piece->call, k),
      .defines = {
          {"TILES", k->tiles}, {"CLOSES", closes}, {"OPENS", layer < model->config.layers}, {"PACKED", k->packs}}};
  kiln_fused_complete(&kernel, piece, k->tiles);
  return kiln_job_launch(piece->job, &kernel, kiln_fused_blocks(piece->call, params->rounds, 1), params);
}

static kiln_status run_layers(const kiln_piece *piece) {
  const knobs *k = (const knobs *)piece->knobs;
  const kiln_config *config = &piece->model->config;
  int chunk = kiln_fused_layout(piece->call).chunk;
  kiln_tensor qkv = kiln_piece_extra(piece, 0, 3 * config->width);
  layer_params params = {.tokens = kiln_fused_tokens(piece),
                         .context_data = piece->operand.data,
                         .residual = kiln_piece_extra(piece, QKV_BYTES * config->width, 0).data,
                         .eps = (float)config->eps,
                         .qkv_data = qkv.data};
  params.rounds = (int)kiln_ceil_div(params.tokens.count, round_tokens(k));
  if (kiln_fused_on_hopper(piece->call)) {
    KILN_TRY(map_tokens(piece, &params.context, &piece->operand, chunk));
    KILN_TRY(map_tokens(piece, &params.qkv, &qkv, chunk));
  }
  for (int64_t layer = 0; layer < config->layers; layer++) {
    KILN_TRY(launch(piece, &params, layer));
    KILN_TRY(kiln_piece_attend(piece, qkv));
  }
  return launch(piece, &params, config->layers);
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  kiln_piece_plan plan = {.piece_kib = KILN_PIECE_KIB,
                          .operand = true,
                          .packs = ((const knobs *)config)->packs,
                          .extra_bytes = (QKV_BYTES + RESIDUAL_BYTES) * kiln_call_config(call)->width,
                          .extra_tokens = round_tokens(config),
                          .run_layers = run_layers};
  return kiln_plan_run(job, call, config, plan);
}

const kiln_family kiln_transformer_layers_sm90 = {.name = "transformer_layers_sm90",
                                                  .operation = &kiln_transformer_operation,
                                                  .tier = KILN_TIER_TUNED,
                                                  .instruction = "wgmma",
                                                  .min_arch = 90,
                                                  .max_arch = 90,
                                                  .composite = true,
                                                  .graph = true,
                                                  .knobs = {"tiles", "packs"},
                                                  .configs = configs,
                                                  .config_count = KILN_COUNT(configs),
                                                  .declines = declines,
                                                  .estimate = estimate,
                                                  .tile = tile,
                                                  .run = run};

const kiln_family kiln_transformer_layers_sm80 = {.name = "transformer_layers_sm80",
                                                  .operation = &kiln_transformer_operation,
                                                  .tier = KILN_TIER_TUNED,
                                                  .instruction = "mma.sync",
                                                  .min_arch = 80,
                                                  .except_arch = 90,
                                                  .composite = true,
                                                  .graph = true,
                                                  .knobs = {"tiles", "packs"},
                                                  .configs = configs,
                                                  .config_count = KILN_COUNT(configs),
                                                  .declines = declines,
                                                  .estimate = estimate,
                                                  .tile = tile,
                                                  .run = run};
