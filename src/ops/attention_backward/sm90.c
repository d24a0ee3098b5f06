#include "base/integer.h"
#include "ops/attention/hopper.h"
#include "ops/attention_backward/passes.h"
#include "ops/layout.h"

typedef struct {
  int stages; /* of queries */
} knobs;

static const knobs configs[] = {{2}, {3}, {1}};

enum { WIDTH = 128, CONSUMERS = BACKWARD_CONSUMERS };

/* A piece of grad_q's sums is as wide as a box. */
static backward_tiles tiles_of(const attention_problem *p) {
  backward_tiles tiles = kiln_backward_tiles(p);
  if (tiles.head > 128) tiles.column_pieces = 4;
  tiles.held = (int)kiln_min(tiles.head, 128);
  tiles.tile_queries = tiles.head <= 64 ? 128 : 64;
  tiles.tile_keys = tiles.head <= 128 ? 128 : 64;
  return tiles;
}

static int shared_bytes(backward_tiles tiles, const knobs *k) {
  int tokens = 2 * (tiles.tile_keys + k->stages * tiles.tile_queries) * tiles.column_pieces * WIDTH;
  int slopes = 2 * tiles.tile_queries * CONSUMERS * WIDTH;
  int floats = kiln_backward_tile_floats(tiles) + k->stages * 2 * tiles.tile_queries;
  return tokens + slopes + floats * (int)sizeof(float) + HOPPER_BARRIER_BYTES;
}

static const char *declines(const kiln_call *call, const void *config) {
  attention_problem p = kiln_attention_backward_problem(call);
  const knobs *k = config;
  backward_tiles tiles = tiles_of(&p);
  bool crowded = p.score_mask.dtype || (tiles.tile_queries > 64 && k->stages == 1);
  if (p.softcap > 0 && crowded) return TILED_TOO_MANY_REGISTERS;
  return kiln_backward_declines(call, tiles, shared_bytes(tiles, k));
}

static double estimate(const kiln_call *call, const void *config) {
  const knobs *k = config;
  double flops_per_microsecond = k->stages == 1 ? 4e8 : 6.2e8 - 1e6 * k->stages;
  return kiln_call_flops(call) / flops_per_microsecond + kiln_streaming_time(kiln_call_bytes(call)) + 4;
}

static int64_t tile(const void *config, int dimension) {
  (void)config;
  return dimension == ATTENTION_S ? 64 : dimension == ATTENTION_T ? 128 : 0;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  const knobs *k = config;
  const kiln_attention_backward_args *args = kiln_call_args(call);
  backward_params params = {.problem = kiln_attention_backward_problem(call), .grad = kiln_attention_gradients(call)};
  const attention_problem *p = &params.problem;
  backward_tiles tiles = tiles_of(p);
  kiln_box queries = {tiles.tile_queries, WIDTH / 2}, keys = {tiles.tile_keys, WIDTH / 2};
  KILN_TRY(kiln_hopper_map(job, &params.q, p, args->q, queries));
  KILN_TRY(kiln_hopper_map(job, &params.grad_out, p, args->grad_out, queries));
  KILN_TRY(kiln_hopper_map(job, &params.k, p, args->k, keys));
  KILN_TRY(kiln_hopper_map(job, &params.v, p, args->v, keys));

  kiln_kernel_spec kernel = {.file = "ops/attention_backward/sm90.cu",
                             .entry = "attention_backward_sm90",
                             .threads = (CONSUMERS + 1) * WARPGROUP,
                             .blocks_per_sm = 1,
                             .shared_bytes = shared_bytes(tiles, k),
                             .starts_early = true,
                             .defines = {TILE_DEFINES(p, tiles.head, WIDTH),
                                         BACKWARD_DEFINES(call, &params, tiles),
                                         {"STAGES", k->stages},
                                         {"BOXES", tiles.column_pieces},
                                         {"PIECE", tiles.piece}}};
  return kiln_backward_launch(job, call, tiles, &kernel, &params);
}

const kiln_family kiln_attention_backward_sm90 = {
    .name = "attention_backward_sm90",
    .operation = &kiln_attention_backward_operation,
    .tier = KILN_TIER_TUNED,
    .instruction = "wgmma",
    .min_arch = 90,
    .max_arch = 90,
    .knobs = {"stages"},
    .configs = configs,
    .config_count = KILN_COUNT(configs),
    .declines = declines,
    .estimate = estimate,
    .tile = tile,
    .run = run,
};
