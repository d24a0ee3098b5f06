#include "base/integer.h"
#include "ops/attention/hopper.h"
#include "ops/attention_backward/backward.h"
#include "ops/layout.h"

#include <math.h>

typedef struct {
  int stages; /* of queries */
} knobs;

static const knobs configs[] = {{2}, {3}, {1}};

enum { WIDTH = 128, CONSUMERS = BACKWARD_CONSUMERS };

/* What follows from the head size. */
typedef struct {
  int head, boxes, held, piece, tile_queries, tile_keys;
  int tile_floats; /* of grad_q */
} shape;

static shape shape_of(const attention_problem *p) {
  shape s = {.head = kiln_hopper_head(p)};
  s.boxes = s.head <= 64 ? 1 : s.head <= 128 ? 2 : 4;
  s.held = (int)kiln_min(s.head, 128);
  s.piece = (int)kiln_min(s.head, 64);
  s.tile_queries = s.head <= 64 ? 128 : 64;
  s.tile_keys = s.head <= 128 ? 128 : 64;
  s.tile_floats = s.tile_queries * s.boxes * s.piece;
  return s;
}

static int shared_bytes(shape s, const knobs *k) {
  int tiles = 2 * (s.tile_keys + k->stages * s.tile_queries) * s.boxes * WIDTH;
  int slopes = 2 * s.tile_queries * CONSUMERS * WIDTH, floats = s.tile_floats + k->stages * 2 * s.tile_queries;
  return tiles + slopes + floats * (int)sizeof(float) + HOPPER_BARRIER_BYTES;
}

static const char *declines(const kiln_call *call, const void *config) {
  const kiln_attention_backward_args *args = kiln_call_args(call);
  if (!kiln_hopper_reads(&args->q) || !kiln_hopper_reads(&args->k) || !kiln_hopper_reads(&args->v) ||
      !kiln_hopper_reads(&args->grad_out))
    return HOPPER_UNREADABLE;
  attention_problem p = kiln_attention_backward_problem(call);
  if (shared_bytes(shape_of(&p), config) > call->target->shared_bytes)
    return "its tiles would not fit in shared memory at this head size";
  double tiles = (double)kiln_attention_slots(&p, (int)kiln_max(p.queries, p.keys), 64);
  return (double)p.batches * p.heads * tiles > INT32_MAX / 4.0 ? "there are too many tiles" : NULL;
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

static bool ordered(const kiln_call *call) { return call->options.determinism != KILN_FREE; }

/* Otherwise the first tile of keys to reach a tile of queries is known beforehand, and stores its sums. */
static bool clears(const kiln_call *call, const attention_problem *p) {
  return !ordered(call) || p->mask.dtype || p->score_mask.dtype;
}

static kiln_status launch_end(kiln_job *job, const kiln_call *call, const backward_sm90_params *params, bool finishes) {
  const attention_problem *p = &params->problem;
  shape s = shape_of(p);
  kiln_kernel_spec kernel = {.file = "ops/attention_backward/ends.cu",
                             .entry = "attention_backward_ends",
                             .threads = 256,
                             .blocks_per_sm = s.boxes > 2 ? 2 : 4,
                             .starts_early = true,
                             .defines = {{"FINISHES", finishes},
                                         {"TILE_QUERIES", s.tile_queries},
                                         {"PIECE", s.piece},
                                         {"COLUMN_PIECES", s.boxes},
                                         {"DTYPE", p->q.dtype},
                                         {"OUT_DTYPE", finishes ? params->grad.q.dtype : p->out.dtype},
                                         {"CLEARS", clears(call, p)},
                                         {"FOLDED", !finishes && kiln_hopper_folds_scale(p)}}};
  return kiln_job_launch(job, &kernel, p->batches * p->heads * params->query_slots, params);
}

static kiln_status launch(kiln_job *job, const kiln_call *call, const backward_sm90_params *params, const knobs *k) {
  const attention_problem *p = &params->problem;
  shape s = shape_of(p);
  int k_dtype = params->grad.k.dtype, v_dtype = params->grad.v.dtype;
  kiln_kernel_spec kernel = {.file = "ops/attention_backward/sm90.cu",
                             .entry = "attention_backward_sm90",
                             .threads = (CONSUMERS + 1) * WARPGROUP,
                             .shared_bytes = shared_bytes(s, k),
                             .starts_early = true,
                             .defines = {{"STAGES", k->stages},
                                         {"TILE_QUERIES", s.tile_queries},
                                         {"TILE_KEYS", s.tile_keys},
                                         {"HEAD", s.head},
                                         {"BOXES", s.boxes},
                                         {"HELD", s.held},
                                         {"PIECE", s.piece},
                                         {"GROUP", p->group},
                                         {"DTYPE", p->q.dtype},
                                         {"K_DTYPE", k_dtype},
                                         {"V_DTYPE", v_dtype},
                                         {"ORDERED", ordered(call)},
                                         {"CLEARS", clears(call, p)},
                                         {"PACKED", p->spans > 0},
                                         {"KEY_MASK", p->mask.dtype != ABSENT},
                                         {"SCORE_MASK", p->score_mask.dtype},
                                         {"SOFTCAP", p->softcap > 0},
                                         {"FOLDED", kiln_hopper_folds_scale(p)},
                                         {"WIDTH", WIDTH}}};
  return kiln_job_launch(job, &kernel, kiln_min(params->schedule.items, call->target->sm_count), params);
}

static void *scratch_words(kiln_job *job, int64_t count) { return kiln_job_scratch(job, KILN_INT32, 1, &count).data; }

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  const kiln_attention_backward_args *args = kiln_call_args(call);
  backward_sm90_params params = {.problem = kiln_attention_backward_problem(call),
                                 .grad = kiln_attention_gradients(call)};
  const attention_problem *p = &params.problem;
  shape s = shape_of(p);
  kiln_box queries = {s.tile_queries, WIDTH / 2}, keys = {s.tile_keys, WIDTH / 2};
  KILN_TRY(kiln_hopper_map(job, &params.q, p, args->q, queries));
  KILN_TRY(kiln_hopper_map(job, &params.grad_out, p, args->grad_out, queries));
  KILN_TRY(kiln_hopper_map(job, &params.k, p, args->k, keys));
  KILN_TRY(kiln_hopper_map(job, &params.v, p, args->v, keys));

  /* A key head's items share q, grad_out and the sums of grad_q, which is 8 bytes a channel. */
  double head_bytes = 8.0 * p->queries / fmax(p->spans - 2, 1) * p->head_size * p->group;
  int64_t key_slots = kiln_attention_slots(p, p->keys, s.tile_keys);
  params.schedule = kiln_hopper_schedule(p->batches * p->key_heads, key_slots, head_bytes * 0.7);
  params.schedule.tickets = scratch_words(job, 1);
  params.query_slots = (int)kiln_attention_slots(p, p->queries, s.tile_queries);
  int64_t entries = p->batches * p->heads * params.query_slots;
  params.statistics = scratch_words(job, entries * 2 * s.tile_queries);
  params.sums = scratch_words(job, entries * s.tile_floats);
  params.turns = scratch_words(job, entries * CONSUMERS);

  KILN_TRY(kiln_hopper_survey(job, call, p, s.tile_queries, s.tile_keys, &params.survey));
  KILN_TRY(launch_end(job, call, &params, false));
  KILN_TRY(launch(job, call, &params, config));
  return launch_end(job, call, &params, true);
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
