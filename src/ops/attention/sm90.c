#include "base/integer.h"
#include "ops/attention/launch.h"
#include "ops/layout.h"

#include <math.h>

typedef struct {
  int consumers, tile_keys;
} knobs;

static const knobs configs[] = {{2, 128}, {2, 176}, {2, 96}, {2, 64}, {3, 128}, {3, 64}, {1, 128}, {1, 64}, {1, 32}};

enum { STAGES = 2, BARRIER_BYTES = 128, SM_REGISTERS = 65536, RESERVED_SHARED_BYTES = 1024 /* for each block */ };

/* What follows from the knobs and the head size. */
typedef struct {
  int head;             /* the head size, rounded up to whole boxes */
  int width, out_width; /* bytes in a row of a box */
  int query_stages, shared_bytes, registers, blocks_per_sm;
  int64_t query_tiles, items_per_head, items;
} shape;

static int box_width(int row_bytes) { return row_bytes % 128 == 0 ? 128 : row_bytes % 64 == 0 ? 64 : 32; }

static shape shape_of(const kiln_call *call, const knobs *k) {
  const kiln_attention_args *args = kiln_call_args(call);
  shape s = {.head = (int)kiln_round_up(call->size[ATTENTION_D], call->size[ATTENTION_D] <= 16 ? 16 : 32)};
  s.width = box_width(2 * s.head);
  s.out_width = box_width(kiln_dtype_size(args->out.dtype) * s.head);
  s.query_stages = s.head <= 64 ? 2 : 1;
  s.shared_bytes = (s.query_stages * 64 * k->consumers + 2 * STAGES * k->tile_keys) * 2 * s.head +
                   64 * k->consumers * s.out_width + BARRIER_BYTES;
  s.registers =
      s.head / 2 + k->tile_keys * 3 / 4 + (k->consumers == 1 ? 48 : 32); /* mixed, scores, weights, the rest */

  /* Small blocks share an SM, and fill each other's waits. Warps go to its four quarters whole. */
  s.blocks_per_sm = 1;
  while (k->consumers == 1 && s.blocks_per_sm < 4 &&
         kiln_round_up(5LL * (s.blocks_per_sm + 1), 4) * WARP * kiln_round_up(s.registers, 8) <= SM_REGISTERS &&
         (s.blocks_per_sm + 1) * (s.shared_bytes + RESERVED_SHARED_BYTES) <= call->target->shared_bytes)
    s.blocks_per_sm++;

  int64_t heads = call->size[ATTENTION_B] * call->size[ATTENTION_H];
  s.query_tiles = kiln_ceil_div(call->size[ATTENTION_S], 64LL * k->consumers);
  bool paired = args->causal && heads * s.query_tiles > (int64_t)call->target->sm_count * s.blocks_per_sm;
  s.items_per_head = paired ? kiln_ceil_div(s.query_tiles, 2) : s.query_tiles;
  s.items = heads * s.items_per_head;
  return s;
}

static kiln_tensor by_head(const kiln_tensor *tensor) { return kiln_tensor_transpose(*tensor, 1, 2); }

bool kiln_attention_sm90_addresses(const kiln_tensor *tensor) {
  kiln_tensor view = by_head(tensor);
  for (int axis = 0; axis < 2; axis++) {
    if (view.shape[axis] > 1 && !kiln_tensor_map_step(&view, axis)) return false;
  }
  return kiln_tensor_mappable(&view);
}

static const char *declines(const kiln_call *call, const void *config) {
  const knobs *k = config;
  const kiln_attention_args *args = kiln_call_args(call);
  if (!kiln_dtype_in(args->q.dtype, KILN_HALVES)) return "it needs 16-bit inputs";
  if (!kiln_attention_sm90_addresses(&args->q) || !kiln_attention_sm90_addresses(&args->k) ||
      !kiln_attention_sm90_addresses(&args->v))
    return "it needs dense heads that start on 16-byte boundaries";
  shape s = shape_of(call, k);
  if (s.registers > (k->consumers == 3 ? 160 : 240)) return "its tile would not fit in registers at this head size";
  if (s.shared_bytes > call->target->shared_bytes) return "its tiles would not fit in shared memory at this head size";
  return s.items > INT32_MAX / 2 ? "there are too many tiles" : NULL;
}

/* Counts an SM's cycles. Products and softmax overlap better, the more warpgroups there are to take turns. */
static double estimate(const kiln_call *call, const void *config) {
  const knobs *k = config;
  const kiln_attention_args *args = kiln_call_args(call);
  shape s = shape_of(call, k);
  double keys = (double)call->size[ATTENTION_T], queries = (double)call->size[ATTENTION_S], rows = 64 * k->consumers;
  double seen = args->causal ? fmax(keys - queries / 2, keys / 2) + rows / 2 : keys;
  double steps =
      fmin(ceil(keys / k->tile_keys),
           seen / k->tile_keys + (args->causal && (int)rows % k->tile_keys ? 0.5 : 0) + (args->causal ? 0 : 1));

  double tasks = steps > 0 ? (double)s.query_tiles / (double)s.items_per_head : 0;
  double items_per_sm = ceil((double)s.items / call->target->sm_count);
  double warpgroups = k->consumers * fmin(items_per_sm, s.blocks_per_sm);
  double products = k->tile_keys * s.head / 16.0, softmax = 60 + 5.5 * k->tile_keys + s.head / 2.0;
  double step = fmax(fmax(products, softmax), (products + softmax + 300) / warpgroups);
  double cycles = items_per_sm * tasks * k->consumers * (steps * step + (1500 + 6 * s.head) / warpgroups);
  return hypot(cycles / 1600, kiln_streaming_time(kiln_call_bytes(call)) / 2) + 1;
}

static int64_t tile(const void *config, int dimension) {
  const knobs *k = config;
  return dimension == ATTENTION_S   ? 64 * k->consumers
         : dimension == ATTENTION_T ? k->tile_keys
         : dimension == ATTENTION_D ? 64
                                    : 0;
}

static kiln_status map_heads(kiln_job *job, tensor_map *map, const kiln_tensor *tensor, int rows, int width) {
  kiln_tensor view = by_head(tensor);
  return kiln_job_tensor_map(job, map, &view, (kiln_box){rows, width / kiln_dtype_size(tensor->dtype)});
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  const knobs *k = config;
  const kiln_attention_args *args = kiln_call_args(call);
  shape s = shape_of(call, k);
  attention_sm90_params params = {.unmapped_out = kiln_attention_tensor(args->out),
                                  .mask = kiln_attention_tensor(args->mask),
                                  .lse = kiln_attention_tensor(by_head(&args->lse)),
                                  .queries = (int)call->size[ATTENTION_S],
                                  .keys = (int)call->size[ATTENTION_T],
                                  .heads = (int)call->size[ATTENTION_H],
                                  .group = (int)(call->size[ATTENTION_H] / call->size[ATTENTION_G]),
                                  .head_size = (int)call->size[ATTENTION_D],
                                  .query_tiles = (int)s.query_tiles,
                                  .items_per_head = (int)s.items_per_head,
                                  .items = (int)s.items,
                                  .scale = (float)args->scale};
  KILN_TRY(map_heads(job, &params.q, &args->q, 64 * k->consumers, s.width));
  KILN_TRY(map_heads(job, &params.k, &args->k, k->tile_keys, s.width));
  KILN_TRY(map_heads(job, &params.v, &args->v, k->tile_keys, s.width));
  kiln_tensor out = by_head(&args->out);
  bool out_mapped = kiln_tensor_storable(&out);
  if (out_mapped) KILN_TRY(map_heads(job, &params.out, &args->out, 16, s.out_width));

  kiln_kernel_spec kernel = {.file = "ops/attention/sm90.cu",
                             .entry = "attention_sm90",
                             .threads = k->consumers * WARPGROUP + (k->consumers == 1 ? WARP : WARPGROUP),
                             .blocks_per_sm = s.blocks_per_sm,
                             .shared_bytes = s.shared_bytes,
                             .starts_early = true,
                             .defines = {{"CONSUMERS", k->consumers},
                                         {"TILE_KEYS", k->tile_keys},
                                         {"STAGES", STAGES},
                                         {"QUERY_STAGES", s.query_stages},
                                         {"HEAD", s.head},
                                         {"WIDTH", s.width},
                                         {"OUT_WIDTH", s.out_width},
                                         {"DTYPE", args->q.dtype},
                                         {"OUT_DTYPE", args->out.dtype},
                                         {"OUT_MAPPED", out_mapped},
                                         {"CAUSAL", args->causal},
                                         {"MASKED", kiln_tensor_present(&args->mask)},
                                         {"WITH_LSE", kiln_tensor_present(&args->lse)},
                                         {"POSITIVE_SCALE", isnormal(params.scale) && params.scale > 0}}};
  return kiln_job_launch(job, &kernel, kiln_min(s.items, (int64_t)call->target->sm_count * s.blocks_per_sm), &params);
}

const kiln_family kiln_attention_sm90 = {
    .name = "attention_sm90",
    .operation = &kiln_attention_operation,
    .tier = KILN_TIER_TUNED,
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
