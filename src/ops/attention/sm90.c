#include "base/integer.h"
#include "kiln/operator.h"
#include "ops/attention/hopper.h"
#include "ops/layout.h"

#include <math.h>

typedef struct {
  int consumers, tile_keys;
} knobs;

static const knobs configs[] = {{2, 128}, {2, 176}, {2, 96}, {2, 64}, {3, 128}, {3, 96}, {1, 128}, {1, 64}, {1, 32}};

enum { STAGES = 2 };

/* What follows from the knobs and the call. */
typedef struct {
  int head, width, out_width;
  int query_stages, shared_bytes, registers, blocks_per_sm;
} shape;

static shape shape_of(const attention_problem *p, const kiln_target *target, const knobs *k) {
  shape s = {.head = kiln_tiled_head(p)};
  s.width = BOX_WIDTH(2 * s.head);
  s.out_width = BOX_WIDTH(kiln_dtype_size(p->out.dtype) * s.head);
  int query_bytes = 64 * k->consumers * 2 * s.head;
  s.shared_bytes = 2 * STAGES * k->tile_keys * 2 * s.head + 64 * k->consumers * s.out_width + HOPPER_BARRIER_BYTES;
  s.query_stages = s.shared_bytes + 2 * query_bytes <= target->shared_bytes ? 2 : 1;
  s.shared_bytes += s.query_stages * query_bytes;

  /* Mixed values, scores, weights, and the rest. */
  s.registers = s.head / 2 + k->tile_keys * 3 / 4 + (k->consumers == 1 ? 48 : 32) + (p->score_mask.dtype ? 24 : 0);
  if (p->mask.dtype && k->consumers > 1) s.registers += k->tile_keys / WARP;
  if (p->score_mask.dtype && k->consumers == 3) s.registers += 8;
  if (p->softcap > 0) s.registers += 8;

  /* Small blocks share an SM, and fill each other's waits. Warps go to its four quarters whole. */
  s.blocks_per_sm = 1;
  while (k->consumers == 1 && s.blocks_per_sm < 4 &&
         kiln_round_up(5LL * (s.blocks_per_sm + 1), 4) * WARP * kiln_round_up(s.registers, 8) <= SM_REGISTERS &&
         (s.blocks_per_sm + 1) * (s.shared_bytes + TILED_RESERVED_BYTES) <= target->shared_bytes)
    s.blocks_per_sm++;
  return s;
}

static const char *declines(const kiln_call *call, const void *config) {
  const knobs *k = config;
  attention_problem p = kiln_attention_problem(kiln_call_args(call));
  shape s = shape_of(&p, call->target, k);
  const char *reason = kiln_tiled_declines(call, 64 * k->consumers, s.shared_bytes);
  return reason ? reason : s.registers > (k->consumers == 3 ? 160 : 232) ? TILED_TOO_MANY_REGISTERS : NULL;
}

/* Fitted to an H100, in microseconds for a warpgroup's step. Products and softmax overlap better, the more warpgroups
 * there are to take turns. */
static double estimate(const kiln_call *call, const void *config) {
  const knobs *k = config;
  attention_problem p = kiln_attention_problem(kiln_call_args(call));
  shape s = shape_of(&p, call->target, k);
  tiled_work work = kiln_tiled_work(&p, 64 * k->consumers, k->tile_keys);
  double share = work.tasks / call->target->sm_count;
  double tasks_per_sm = kiln_tiled_windowed(&p) ? fmax(share, 1.5) : ceil(share);
  double warpgroups = k->consumers * fmin(ceil(share), s.blocks_per_sm);
  double step = 0.12 + 0.0011 * s.head + k->tile_keys * (0.0026 + 0.000019 * s.head);
  double overlap = warpgroups == 1 ? 1.45 : warpgroups == 2 ? 1 : 0.84;
  double busy = tasks_per_sm * k->consumers * (work.steps * step + 0.2) * overlap;
  return hypot(busy, kiln_streaming_time(kiln_call_bytes(call)) / 2) + 2;
}

static int64_t tile(const void *config, int dimension) {
  const knobs *k = config;
  return dimension == ATTENTION_S ? 64 * k->consumers : dimension == ATTENTION_T ? k->tile_keys : 0;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  const knobs *k = config;
  const kiln_attention_args *args = kiln_call_args(call);
  attention_params params = {.problem = kiln_attention_problem(args)};
  const attention_problem *p = &params.problem;
  shape s = shape_of(p, call->target, k);
  KILN_TRY(kiln_hopper_map(job, &params.q, p, args->q, (kiln_box){64 * k->consumers, s.width / 2}));
  KILN_TRY(kiln_hopper_map(job, &params.k, p, args->k, (kiln_box){k->tile_keys, s.width / 2}));
  KILN_TRY(kiln_hopper_map(job, &params.v, p, args->v, (kiln_box){k->tile_keys, s.width / 2}));
  KILN_TRY(kiln_tiled_plan(job, call, 64 * k->consumers, k->tile_keys, &params));

  /* A few rounds of uneven tasks are dealt well enough without tickets. */
  int64_t blocks = kiln_min(params.schedule.items, kiln_resident_blocks(call, s.blocks_per_sm));
  if (kiln_tiled_uneven(call, p, 64 * k->consumers) && params.schedule.items > 4 * blocks)
    params.schedule.tickets = kiln_job_zeroed(job, sizeof(u32));

  kiln_kernel_spec kernel = {.file = "ops/attention/sm90.cu",
                             .entry = "attention_sm90",
                             .threads = k->consumers * WARPGROUP + (k->consumers == 1 ? WARP : WARPGROUP),
                             .blocks_per_sm = s.blocks_per_sm,
                             .shared_bytes = s.shared_bytes,
                             .starts_early = true,
                             .defines = {TILE_DEFINES(p, s.head, s.width),
                                         MASK_DEFINES(p),
                                         {"BY_SEQUENCE", kiln_tiled_by_sequence(call, p)},
                                         {"CONSUMERS", k->consumers},
                                         {"TILE_QUERIES", 64 * k->consumers},
                                         {"TILE_KEYS", k->tile_keys},
                                         {"STAGES", STAGES},
                                         {"QUERY_STAGES", s.query_stages},
                                         {"BOXES", 2 * s.head / s.width},
                                         {"OUT_WIDTH", s.out_width},
                                         {"OUT_DTYPE", p->out.dtype}}};
  return kiln_job_launch(job, &kernel, blocks, &params);
}

const kiln_family kiln_attention_sm90 = {
    .name = "attention_sm90",
    .operation = &kiln_attention_operation,
    .tier = KILN_TIER_TUNED,
    .revision = 1,
    .instruction = "wgmma",
    .min_arch = 90,
    .max_arch = 90,
    .knobs = {"consumers", "tile_keys"},
    .configs = configs,
    .config_count = KILN_COUNT(configs),
    .declines = declines,
    .estimate = estimate,
    .tile = tile,
    .run = run,
};
