#include "ops/attention/ampere.h"
#include "ops/attention_backward/passes.h"
#include "ops/layout.h"

#include <math.h>

typedef struct {
  int tile_queries, tile_keys;
} knobs;

static const knobs configs[] = {{64, 128}, {32, 128}, {64, 64}, {32, 64}, {32, 32}};

/* What follows from the knobs and the call. */
typedef struct {
  backward_tiles tiles;
  int warps, shared_bytes, registers, blocks_per_sm;
} shape;

static shape shape_of(const kiln_call *call, const attention_problem *p, const knobs *k) {
  shape s = {.tiles = kiln_backward_tiles(p)};
  int head = s.tiles.head, halves = head > 128 ? 2 : 1;
  s.tiles.held = head / halves;
  s.tiles.tile_queries = k->tile_queries, s.tiles.tile_keys = k->tile_keys;
  s.tiles.interleaved = true;
  s.warps = k->tile_keys / 16 * halves;
  s.shared_bytes =
      4 * (k->tile_queries + k->tile_keys) * head + k->tile_queries * (2 * k->tile_keys + 8) + AMPERE_TASK_BYTES;

  /* The sums of two gradients, scores, slopes, and the rest. */
  s.registers = s.tiles.held + k->tile_queries + 63 + (p->score_mask.dtype ? 24 : 0) + (p->softcap > 0 ? 8 : 0);
  s.blocks_per_sm = kiln_ampere_blocks_per_sm(call, s.warps, s.registers, s.shared_bytes);
  return s;
}

/* The channels of grad_q that a warp forms at a time: as many as leave some for every warp. */
static int share_of(shape s) {
  int share = 64;
  while (share > 16 && (s.tiles.head % share || s.tiles.tile_queries / 16 * s.tiles.head / share < s.warps))
    share -= 16;
  return share;
}

static const char *declines(const kiln_call *call, const void *config) {
  attention_problem p = kiln_attention_backward_problem(call);
  shape s = shape_of(call, &p, config);
  const char *reason = kiln_backward_declines(call, s.tiles, s.shared_bytes);
  if (reason) return reason;
  if (s.registers > AMPERE_MOST_REGISTERS || s.warps > 8) return TILED_TOO_MANY_REGISTERS;
  return s.tiles.head < 32 && s.tiles.tile_queries < 64 ? "its tile of queries is too small for this head size" : NULL;
}

/* Fitted to an H100. Small tiles load more for each product, and it takes twelve warps to keep an SM busy. */
static double estimate(const kiln_call *call, const void *config) {
  const knobs *k = config;
  attention_problem p = kiln_attention_backward_problem(call);
  shape s = shape_of(call, &p, k);
  double loads = (1 + 16.0 / k->tile_queries) * (1 + 16.0 / k->tile_keys);
  double idle = sqrt(fmax(12.0 / (s.warps * s.blocks_per_sm), 1));
  double busy = kiln_call_flops(call) * loads * idle / (3.3e6 * call->target->sm_count);
  return kiln_ampere_estimate(call, busy + kiln_streaming_time(kiln_call_bytes(call)) + 4);
}

static int64_t tile(const void *config, int dimension) {
  const knobs *k = config;
  return dimension == ATTENTION_S ? k->tile_queries : dimension == ATTENTION_T ? k->tile_keys : 0;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  backward_params params = {.problem = kiln_attention_backward_problem(call), .grad = kiln_attention_gradients(call)};
  const attention_problem *p = &params.problem;
  shape s = shape_of(call, p, config);
  kiln_kernel_spec kernel = {.file = "ops/attention_backward/sm80.cu",
                             .entry = "attention_backward_sm80",
                             .threads = s.warps * WARP,
                             .blocks_per_sm = s.blocks_per_sm,
                             .shared_bytes = s.shared_bytes,
                             .starts_early = true,
                             .defines = {AMPERE_DEFINES(p, s.tiles.head, BOX_WIDTH(2 * s.tiles.held)),
                                         BACKWARD_DEFINES(call, &params, s.tiles),
                                         {"SHARE", share_of(s)},
                                         {"TILE_FLOATS", kiln_backward_tile_floats(s.tiles)}}};
  return kiln_backward_launch(job, call, s.tiles, &kernel, &params);
}

const kiln_family kiln_attention_backward_sm80 = {
    .name = "attention_backward_sm80",
    .operation = &kiln_attention_backward_operation,
    .tier = KILN_TIER_TUNED,
    .instruction = "mma.sync",
    .min_arch = 80,
    .knobs = {"tile_queries", "tile_keys"},
    .configs = configs,
    .config_count = KILN_COUNT(configs),
    .declines = declines,
    .estimate = estimate,
    .tile = tile,
    .run = run,
};
