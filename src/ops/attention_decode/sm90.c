#include "base/integer.h"
#include "ops/attention/hopper.h"
#include "ops/attention_decode/chunked.h"

#include <math.h>

typedef struct {
  int stages;
} knobs;

static const knobs configs[] = {{2}, {3}, {4}};

enum { ROWS = 64, TILE_KEYS = DECODE_TILE_KEYS, WIDTH = 128 };

static decode_block block_of(const kiln_call *call, const knobs *k) {
  int head = (int)kiln_round_up(kiln_chunked_problem(call).head_size, WIDTH / 2);
  int shared_bytes = (ROWS + 2 * k->stages * TILE_KEYS) * 2 * head + HOPPER_BARRIER_BYTES;
  int registers = head / 2 + TILE_KEYS * 3 / 4 + 48, most = registers <= 128 ? 3 : registers <= 168 ? 2 : 1;
  int64_t fit = kiln_min(kiln_tiled_blocks_fitting(call, shared_bytes), most);
  double step = fmax((400 + TILE_KEYS * (5 + head / 16.0)) / 1500, 0.9 / (k->stages - 1));
  return (decode_block){head, ROWS, k->stages, shared_bytes, (int)kiln_max(fit, 1), step};
}

/* A warp asks for its boxes one by one, so an SM needs several to keep up with small pages. Three blocks have enough,
 * and no registers for more. */
static int producers_of(decode_block block) { return block.blocks_per_sm < 3 ? 2 : 1; }

static const char *declines(const kiln_call *call, const void *config) {
  return kiln_chunked_aligned(call) ? kiln_chunked_declines(call, block_of(call, config)) : TILED_UNREADABLE;
}

static double estimate(const kiln_call *call, const void *config) {
  return kiln_chunked_estimate(call, block_of(call, config));
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  decode_params params = {.problem = kiln_chunked_problem(call), .box_keys = TILE_KEYS};
  const attention_problem *p = &params.problem;
  while (p->pages.dtype && p->keys > p->page_size && p->page_size % params.box_keys) params.box_keys /= 2;
  KILN_TRY(kiln_hopper_map(job, &params.k, p, *kiln_chunked_cache(call, 0), (kiln_box){params.box_keys, WIDTH / 2}));
  KILN_TRY(kiln_hopper_map(job, &params.v, p, *kiln_chunked_cache(call, 1), (kiln_box){params.box_keys, WIDTH / 2}));

  decode_block block = block_of(call, config);
  kiln_kernel_spec kernel = {
      .file = "ops/attention_decode/sm90.cu",
      .entry = "attention_decode_sm90",
      .threads = WARPGROUP + producers_of(block) * WARP,
      .blocks_per_sm = block.blocks_per_sm,
      .shared_bytes = block.shared_bytes,
      .starts_early = true,
      .defines = {TILE_DEFINES(p, block.head, WIDTH), DECODE_DEFINES(p, block), {"BOXES", 2 * block.head / WIDTH}}};
  return kiln_chunked_launch(job, call, block, &kernel, &params);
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
    .tile = kiln_chunked_cache_tile,
    .run = run,
};

const kiln_family kiln_attention_split_sm90 = {
    .name = "attention_split_sm90",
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
    .tile = kiln_chunked_plain_tile,
    .run = run,
};
