/* The plan that runs a whole model in one launch. */
#include "base/integer.h"
#include "layers/fused/launch.h"

#include <math.h>

typedef struct {
  int tiles;   /* of 64 tokens, in a block */
  int team;    /* warpgroups that share a tile's heads */
  int cluster; /* blocks that share a sequence */
} knobs;

static const knobs configs[] = {{2, 1, 1}, {1, 2, 2}, {1, 1, 2}, {1, 2, 1}, {1, 1, 1}};
static const knobs sm80_configs[] = {{2, 1, 1}, {1, 1, 1}};

enum { LONGEST = 2 * TILE_ROWS };

typedef struct {
  int head, span, shared_bytes; /* beside the ring */
  int64_t group_tokens;         /* of the whole sequences that fit in a span */
  int64_t cluster_spans;
} shape;

static shape shape_of(const kiln_call *call, const knobs *k) {
  const kiln_config *config = kiln_call_config(call);
  const kiln_tape_layout layout = kiln_fused_layout(call);
  int64_t length = kiln_max(1, call->size[TRANSFORMER_S]);
  shape s = {.head = (int)(config->width / config->heads), .span = length > TILE_ROWS ? LONGEST : TILE_ROWS};
  int parts = 2 * k->cluster + kiln_fused_on_hopper(call); /* keys, values and there queries */
  s.shared_bytes = parts * k->tiles * TILE_ROWS * 2 * layout.width +
                   2 * (layout.opening_floats + layout.closing_floats) * (int)sizeof(float);
  s.group_tokens = s.span / length * length;
  s.cluster_spans = k->tiles * k->cluster * TILE_ROWS / s.span;
  return s;
}

static bool fits_in_registers(const kiln_call *call, const shape *s) {
  const kiln_config *model = kiln_call_config(call);
  if (!kiln_fused_on_hopper(call)) return model->width <= 128 && (s->head < 128 || !model->post_norm);
  return model->width <= 192 && model->width / 2 + s->head / 2 + s->span / 4 <= 176;
}

static const char *declines(const kiln_call *call, const void *config) {
  const knobs *k = config;
  const char *reason = kiln_fused_declines(call);
  if (reason) return reason;
  if (call->size[TRANSFORMER_S] > LONGEST) return "it needs sequences of at most 128 tokens";
  const kiln_config *model = kiln_call_config(call);
  shape s = shape_of(call, k);
  if (s.head != 8 && s.head % 16) return "it needs a head size of 8 or a multiple of 16";
  if (!fits_in_registers(call, &s)) return "it would not fit in registers";
  if (s.cluster_spans == 0) return "a sequence of over 64 tokens needs two tiles";
  if (k->cluster * TILE_ROWS > s.span) return "a sequence of up to 64 tokens needs no cluster";
  if (model->heads % k->team) return "its team cannot share the heads evenly";
  return kiln_fused_stages(call, s.shared_bytes, k->tiles * k->team) ? NULL : "it would not fit in shared memory";
}

static int64_t clusters_for(const shape *s, int64_t tokens) {
  return kiln_ceil_div(kiln_ceil_div(tokens, s->group_tokens), s->cluster_spans);
}

/* Counts an SM's cycles. A lone warpgroup overlaps little of its work; two fill much of each other's waits. */
static double estimate(const kiln_call *call, const void *config) {
  const knobs *k = config;
  const kiln_config *model = kiln_call_config(call);
  shape s = shape_of(call, k);
  int64_t clusters = clusters_for(&s, call->size[TRANSFORMER_B] * call->size[TRANSFORMER_S]);
  double rounds = (double)kiln_ceil_div(clusters, kiln_max(1, call->target->sm_count / k->cluster));
  double dense = kiln_fused_cycles(call) + 1000;
  double attention = (double)model->heads * (300 + s.span * (6.5 + s.head / 48.0));
  double layer = (dense + attention * (k->team > 1 ? 0.72 : 1)) * (k->tiles > 1 ? 1.35 : 1);
  return 2 + rounds * (2 + (double)model->layers * layer / 1600);
}

static int64_t tile(const void *config, int dimension) {
  const knobs *k = config;
  return dimension == TRANSFORMER_S ? (int64_t)k->tiles * k->cluster * TILE_ROWS : 0;
}

/* Bytes in a row of a box of keys. A head is whole boxes, or lies inside one. */
static int key_box(int head, int chunk) {
  if (chunk % head == 0 || head % chunk == 0) return 2 * chunk;
  return head % 32 ? 32 : 64;
}

static kiln_status run_layers(const kiln_piece *piece) {
  const knobs *k = (const knobs *)piece->knobs;
  const kiln_model *model = piece->model;
  shape s = shape_of(piece->call, k);
  whole_params params = {.tokens = kiln_fused_tokens(piece),
                         .tiles = model->tape,
                         .vectors = model->tape_vectors,
                         .layers = (int)model->config.layers,
                         .group_tokens = (int)s.group_tokens,
                         .eps = (float)model->config.eps,
                         .gain = (float)(1 / log(2) / sqrt(s.head))};
  params.groups = (int)kiln_ceil_div(params.tokens.count, s.group_tokens);
  kiln_kernel_spec kernel = {.file = "layers/fused/whole.cu",
                             .entry = "transformer_whole",
                             .cluster = k->cluster,
                             .shared_bytes = s.shared_bytes,
                             .defines = {{"TILES", k->tiles},
                                         {"TEAM", k->team},
                                         {"PACKED", false},
                                         {"SPAN", s.span},
                                         {"HEAD", s.head},
                                         {"KEY_BOX", key_box(s.head, kiln_fused_layout(piece->call).chunk)},
                                         {"CAUSAL", model->config.causal}}};
  kiln_fused_complete(&kernel, piece, k->tiles * k->team);
  int64_t blocks = kiln_fused_blocks(piece->call, clusters_for(&s, params.tokens.count), k->cluster);
  return kiln_job_launch(piece->job, &kernel, blocks, &params);
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  return kiln_plan_run(job, call, config, (kiln_piece_plan){.piece_kib = KILN_PIECE_KIB, .run_layers = run_layers});
}

const kiln_family kiln_transformer_whole_sm90 = {.name = "transformer_whole_sm90",
                                                 .operation = &kiln_transformer_operation,
                                                 .tier = KILN_TIER_TUNED,
                                                 .instruction = "wgmma",
                                                 .min_arch = 90,
                                                 .max_arch = 90,
                                                 .composite = true,
                                                 .knobs = {"tiles", "team", "cluster"},
                                                 .configs = configs,
                                                 .config_count = KILN_COUNT(configs),
                                                 .declines = declines,
                                                 .estimate = estimate,
                                                 .tile = tile,
                                                 .run = run};

const kiln_family kiln_transformer_whole_sm80 = {.name = "transformer_whole_sm80",
                                                 .operation = &kiln_transformer_operation,
                                                 .tier = KILN_TIER_TUNED,
                                                 .instruction = "mma.sync",
                                                 .min_arch = 80,
                                                 .except_arch = 90,
                                                 .composite = true,
                                                 .knobs = {"tiles", "team", "cluster"},
                                                 .configs = sm80_configs,
                                                 .config_count = KILN_COUNT(sm80_configs),
                                                 .declines = declines,
                                                 .estimate = estimate,
                                                 .tile = tile,
                                                 .run = run};
