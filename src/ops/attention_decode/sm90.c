/* Two families for one kernel: attention_decode_sm90, and attention_split for a plain call that has few queries. */
#include "base/integer.h"
#include "ops/attention/hopper.h"
#include "ops/attention_decode/decode.h"
#include "ops/layout.h"

#include <math.h>

typedef struct {
  int stages;
} knobs;

static const knobs configs[] = {{3}, {6}, {2}};

enum { ROWS = 64, TILE_KEYS = 64, WIDTH = 128, MERGE_WARPS = 8 };

typedef struct {
  int head, shared_bytes, blocks_per_sm, row_tiles;
  int chunks, wanted, longest;
  double blocks; /* for each chunk */
} shape;

static bool decodes(const kiln_call *call) { return call->operation == &kiln_attention_decode_operation; }

static attention_problem problem_of(const kiln_call *call) {
  return decodes(call) ? kiln_decode_problem(call) : kiln_attention_problem(kiln_call_args(call));
}

/* The keys (0) or the values (1). */
static const kiln_tensor *cache_of(const kiln_call *call, int which) {
  const kiln_attention_decode_args *decode = kiln_call_args(call);
  const kiln_attention_args *plain = kiln_call_args(call);
  if (decodes(call)) return which ? &decode->v_cache : &decode->k_cache;
  return which ? &plain->v : &plain->k;
}

static shape shape_of(const kiln_call *call, const attention_problem *p, const knobs *k) {
  shape s = {.head = (int)kiln_round_up(p->head_size, WIDTH / 2)};
  s.shared_bytes = (ROWS + 2 * k->stages * TILE_KEYS) * 2 * s.head + HOPPER_BARRIER_BYTES;
  int fit = (call->target->shared_bytes + HOPPER_RESERVED_BYTES) / (s.shared_bytes + HOPPER_RESERVED_BYTES);
  int registers = s.head / 2 + TILE_KEYS * 3 / 4 + 48;
  s.blocks_per_sm = (int)kiln_max(kiln_min(fit, registers <= 128 ? 3 : registers <= 168 ? 2 : 1), 1);
  int64_t rows = kiln_min((int64_t)p->queries * p->group, INT32_MAX);
  s.row_tiles = (int)kiln_ceil_div(rows, ROWS);
  s.blocks = (double)p->batches * p->key_heads * s.row_tiles;

  /* Chunks fill the GPU once. A long sequence among short ones gets more, while their results stay small beside it. */
  int64_t reach = kiln_min(p->keys, (int64_t)p->queries + p->left + DECODE_CHUNK_MULTIPLE);
  int64_t most = kiln_min(DECODE_MAX_CHUNKS, kiln_ceil_div(reach, DECODE_CHUNK_MULTIPLE));
  int64_t longest = kiln_max(kiln_max(4096, 256 * rows), kiln_ceil_div(reach, DECODE_MAX_CHUNKS));
  s.wanted = (int)fmin(fmax(call->target->sm_count * s.blocks_per_sm / s.blocks, 1), (double)most);
  if (call->options.determinism == KILN_BATCH_INVARIANT) s.wanted = 16, longest = ATTENTION_MAX_LENGTH;
  s.longest = (int)kiln_round_up(kiln_min(longest, ATTENTION_MAX_LENGTH), DECODE_CHUNK_MULTIPLE);
  s.chunks = (int)kiln_max(s.wanted, kiln_ceil_div(reach, s.longest));
  return s;
}

static const char *declines(const kiln_call *call, const void *config) {
  const knobs *k = config;
  if (!kiln_hopper_reads(cache_of(call, 0)) || !kiln_hopper_reads(cache_of(call, 1))) return HOPPER_UNREADABLE;
  attention_problem p = problem_of(call);
  if (p.keys == 0 || p.queries == 0 || p.batches == 0) return "a size is 0";
  if (p.spans || p.mask.dtype || p.score_mask.dtype) return "it takes neither offsets nor masks";
  if (!decodes(call) && ((int64_t)p.queries * p.group > ROWS || call->options.determinism == KILN_BATCH_INVARIANT))
    return "it is for few queries, in a call that need not be batch-invariant";
  shape s = shape_of(call, &p, k);
  if (s.shared_bytes > call->target->shared_bytes) return "its tiles would not fit in shared memory at this head size";
  return s.blocks * fmax(s.chunks, ROWS) > INT32_MAX / 2.0 ? "there are too many tiles" : NULL;
}

/* The faster of memory and a block's own pace, at which it takes a tile after a tile. */
static double estimate(const kiln_call *call, const void *config) {
  const knobs *k = config;
  attention_problem p = problem_of(call);
  shape s = shape_of(call, &p, k);
  double waves = ceil(s.blocks * s.chunks / (call->target->sm_count * s.blocks_per_sm));
  double steps = ceil(fmin(p.keys, (double)p.left + p.queries) / s.chunks / TILE_KEYS);
  double step = fmax((400 + TILE_KEYS * (6 + s.head / 16.0)) / 1700, 1.2 / (k->stages - 1));
  double pace = waves * (2 + steps * step);
  return fmax(kiln_streaming_time(kiln_call_bytes(call)), pace) + pace / 50 + 2 * (s.chunks > 1) + !decodes(call);
}

static int64_t cache_tile(const void *config, int dimension) {
  (void)config;
  return dimension == DECODE_T ? TILE_KEYS : 0;
}

static int64_t plain_tile(const void *config, int dimension) {
  (void)config;
  return dimension == ATTENTION_T ? TILE_KEYS : 0;
}

static kiln_status merge(kiln_job *job, const decode_sm90_params *params, int head) {
  const attention_problem *p = &params->problem;
  kiln_kernel_spec kernel = {.file = "ops/attention_decode/merge.cu",
                             .entry = "attention_decode_merge",
                             .threads = MERGE_WARPS * WARP,
                             .blocks_per_sm = 2,
                             .shared_bytes = MERGE_WARPS * (head + 2) * (int)sizeof(float),
                             .starts_early = true,
                             .defines = {{"HEAD", head}}};
  return kiln_job_launch(job, &kernel, params->chunks > 1 ? p->batches * p->queries * p->heads : 0, params);
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  const knobs *k = config;
  decode_sm90_params params = {.problem = problem_of(call), .box_keys = TILE_KEYS};
  const attention_problem *p = &params.problem;
  if (decodes(call)) KILN_TRY(kiln_decode_append(job, call, &params.problem));
  while (p->pages.dtype && p->keys > p->page_size && p->page_size % params.box_keys) params.box_keys /= 2;
  KILN_TRY(kiln_hopper_map(job, &params.k, p, *cache_of(call, 0), (kiln_box){params.box_keys, WIDTH / 2}));
  KILN_TRY(kiln_hopper_map(job, &params.v, p, *cache_of(call, 1), (kiln_box){params.box_keys, WIDTH / 2}));

  shape s = shape_of(call, p, k);
  params.chunks = s.chunks, params.wanted = s.wanted, params.longest = s.longest, params.row_tiles = s.row_tiles;
  int64_t partial[] = {p->batches * p->queries * p->heads, s.chunks > 1 ? s.chunks : 0, s.head};
  params.partial_out = kiln_job_scratch(job, KILN_FLOAT32, 3, partial).data;
  params.partial_lse = kiln_job_scratch(job, KILN_FLOAT32, 2, partial).data;

  kiln_kernel_spec kernel = {.file = "ops/attention_decode/sm90.cu",
                             .entry = "attention_decode_sm90",
                             .threads = WARPGROUP + WARP,
                             .blocks_per_sm = s.blocks_per_sm,
                             .shared_bytes = s.shared_bytes,
                             .starts_early = true,
                             .defines = {{"TILE_KEYS", TILE_KEYS},
                                         {"STAGES", k->stages},
                                         {"HEAD", s.head},
                                         {"WIDTH", WIDTH},
                                         {"BOXES", 2 * s.head / WIDTH},
                                         {"GROUP", p->group},
                                         {"DTYPE", p->q.dtype},
                                         {"OUT_DTYPE", p->out.dtype},
                                         {"SOFTCAP", p->softcap > 0},
                                         {"FOLDED", kiln_hopper_folds_scale(p)}}};
  KILN_TRY(kiln_job_launch(job, &kernel, (int64_t)s.blocks * s.chunks, &params));
  return merge(job, &params, s.head);
}

const kiln_family kiln_attention_decode_sm90 = {
    .name = "attention_decode_sm90",
    .operation = &kiln_attention_decode_operation,
    .tier = KILN_TIER_TUNED,
    .instruction = "wgmma",
    .min_arch = 90,
    .max_arch = 90,
    .knobs = {"stages"},
    .configs = configs,
    .config_count = KILN_COUNT(configs),
    .declines = declines,
    .estimate = estimate,
    .tile = cache_tile,
    .run = run,
};

const kiln_family kiln_attention_split = {
    .name = "attention_split",
    .operation = &kiln_attention_operation,
    .tier = KILN_TIER_TUNED,
    .instruction = "wgmma",
    .min_arch = 90,
    .max_arch = 90,
    .knobs = {"stages"},
    .configs = configs,
    .config_count = KILN_COUNT(configs),
    .declines = declines,
    .estimate = estimate,
    .tile = plain_tile,
    .run = run,
};
