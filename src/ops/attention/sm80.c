#include "ops/attention/ampere.h"
#include "ops/layout.h"

#include <math.h>

typedef struct {
  int warps, strips, tile_keys;
} knobs;

static const knobs configs[] = {{4, 2, 64}, {4, 2, 128}, {4, 2, 32}, {8, 1, 64}, {4, 1, 64}, {4, 1, 32}, {2, 1, 32}};

/* What follows from the knobs and the call. */
typedef struct {
  int head, width;
  int shared_bytes, registers, blocks_per_sm;
} shape;

static int tile_queries(const knobs *k) { return 16 * k->strips * k->warps; }

static shape shape_of(const kiln_call *call, const attention_problem *p, const knobs *k) {
  shape s = {.head = kiln_tiled_head(p)};
  s.width = BOX_WIDTH(2 * s.head);
  s.shared_bytes = (tile_queries(k) + 2 * k->tile_keys) * 2 * s.head + AMPERE_TASK_BYTES;

  /* Mixed values, scores, and the rest. */
  s.registers = k->strips * (s.head + k->tile_keys) / 2 + 63 + (p->score_mask.dtype ? 8 + 16 * k->strips : 0);
  s.blocks_per_sm = kiln_ampere_blocks_per_sm(call, k->warps, s.registers, s.shared_bytes);
  return s;
}

static const char *declines(const kiln_call *call, const void *config) {
  attention_problem p = kiln_attention_problem(kiln_call_args(call));
  shape s = shape_of(call, &p, config);
  const char *reason = kiln_tiled_declines(call, tile_queries(config), s.shared_bytes);
  return reason ? reason : s.registers > AMPERE_MOST_REGISTERS ? TILED_TOO_MANY_REGISTERS : NULL;
}

/* Fitted to an H100. It takes eight warps to keep an SM busy, and those of one block all wait at the same times. */
static double estimate(const kiln_call *call, const void *config) {
  const knobs *k = config;
  attention_problem p = kiln_attention_problem(kiln_call_args(call));
  shape s = shape_of(call, &p, k);
  tiled_work work = kiln_tiled_work(&p, tile_queries(k), k->tile_keys);
  double tasks_per_sm = ceil(work.tasks / call->target->sm_count);
  double blocks = fmin(tasks_per_sm, s.blocks_per_sm);
  double idle = sqrt(fmax(8 / (k->warps * blocks), 1)) * (blocks > 1 ? 1 : 1.2);
  double step = (k->tile_keys + 10) * (k->warps * (k->strips + 0.2) + 0.5), ends = 70.0 * k->warps * k->strips;
  double busy = 1.5e-5 * (s.head + 38) * tasks_per_sm * (work.steps * step + ends) * idle;
  return kiln_ampere_estimate(call, hypot(busy, kiln_streaming_time(kiln_call_bytes(call)) / 2) + 2);
}

static int64_t tile(const void *config, int dimension) {
  const knobs *k = config;
  return dimension == ATTENTION_S ? tile_queries(k) : dimension == ATTENTION_T ? k->tile_keys : 0;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  const knobs *k = config;
  attention_params params = {.problem = kiln_attention_problem(kiln_call_args(call))};
  const attention_problem *p = &params.problem;
  shape s = shape_of(call, p, k);
  KILN_TRY(kiln_tiled_plan(job, call, tile_queries(k), k->tile_keys, &params));
  kiln_kernel_spec kernel = {.file = "ops/attention/sm80.cu",
                             .entry = "attention_sm80",
                             .threads = k->warps * WARP,
                             .blocks_per_sm = s.blocks_per_sm,
                             .shared_bytes = s.shared_bytes,
                             .starts_early = true,
                             .defines = {AMPERE_DEFINES(p, s.head, s.width),
                                         MASK_DEFINES(p),
                                         {"BY_SEQUENCE", kiln_tiled_by_sequence(call, p)},
                                         {"STRIPS", k->strips},
                                         {"TILE_QUERIES", tile_queries(k)},
                                         {"TILE_KEYS", k->tile_keys},
                                         {"OUT_DTYPE", p->out.dtype}}};
  return kiln_job_launch(job, &kernel, params.schedule.items, &params);
}

const kiln_family kiln_attention_sm80 = {
    .name = "attention_sm80",
    .operation = &kiln_attention_operation,
    .tier = KILN_TIER_TUNED,
    .instruction = "mma.sync",
    .min_arch = 80,
    .knobs = {"warps", "strips", "tile_keys"},
    .configs = configs,
    .config_count = KILN_COUNT(configs),
    .declines = declines,
    .estimate = estimate,
    .tile = tile,
    .run = run,
};
