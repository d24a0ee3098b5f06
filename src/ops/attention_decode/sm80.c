#include "ops/attention/ampere.h"
#include "ops/attention_decode/chunked.h"

#include <math.h>

typedef struct {
  int rows, stages;
} knobs;

static const knobs configs[] = {{16, 4}, {16, 3}, {16, 2}, {64, 4}, {64, 2}};

enum { WARPS = 4, TILE_KEYS = DECODE_TILE_KEYS };

static decode_block block_of(const kiln_call *call, const knobs *k) {
  attention_problem p = kiln_chunked_problem(call);
  int head = kiln_tiled_head(&p);
  int tiles = (k->rows + k->stages * TILE_KEYS) * 2 * head, handed = (WARPS - 1) * WARP * (2 * head + 24);
  int shared_bytes = (int)kiln_max(tiles, handed), registers = head / 2 + k->rows / 2 + 96;
  int blocks_per_sm = kiln_ampere_blocks_per_sm(call, WARPS, registers, shared_bytes);

  /* A step is two stages, and loads of single values have none in flight. */
  double products = 0.3 + 1e-4 * k->rows * (head + 24);
  double step = kiln_chunked_aligned(call) ? fmax(products, 2.4 / (k->stages - 1)) : products + 12;
  return (decode_block){head, k->rows, k->stages, shared_bytes, blocks_per_sm, step};
}

static const char *declines(const kiln_call *call, const void *config) {
  if (!kiln_dtype_in(kiln_chunked_cache(call, 0)->dtype, KILN_HALVES)) return "it needs 16-bit inputs";
  return kiln_chunked_declines(call, block_of(call, config));
}

static double estimate(const kiln_call *call, const void *config) {
  return kiln_ampere_estimate(call, kiln_chunked_estimate(call, block_of(call, config)));
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  decode_params params = {.problem = kiln_chunked_problem(call)};
  const attention_problem *p = &params.problem;
  decode_block block = block_of(call, config);
  kiln_kernel_spec kernel = {.file = "ops/attention_decode/sm80.cu",
                             .entry = "attention_decode_sm80",
                             .threads = WARPS * WARP,
                             .blocks_per_sm = block.blocks_per_sm,
                             .shared_bytes = block.shared_bytes,
                             .starts_early = true,
                             .defines = {AMPERE_DEFINES(p, block.head, BOX_WIDTH(2 * block.head)),
                                         DECODE_DEFINES(p, block),
                                         {"ALIGNED", kiln_chunked_aligned(call)},
                                         {"DENSE", p->k.channel == 1 && p->v.channel == 1}}};
  return kiln_chunked_launch(job, call, block, &kernel, &params);
}

const kiln_family kiln_attention_decode_sm80 = {
    .name = "attention_decode_sm80",
    .operation = &kiln_attention_decode_operation,
    .tier = KILN_TIER_TUNED,
    .instruction = "mma.sync",
    .min_arch = 80,
    .knobs = {"rows", "stages"},
    .configs = configs,
    .config_count = KILN_COUNT(configs),
    .declines = declines,
    .estimate = estimate,
    .tile = kiln_chunked_cache_tile,
    .run = run,
};

const kiln_family kiln_attention_split_sm80 = {
    .name = "attention_split_sm80",
    .operation = &kiln_attention_operation,
    .tier = KILN_TIER_TUNED,
    .instruction = "mma.sync",
    .min_arch = 80,
    .knobs = {"rows", "stages"},
    .configs = configs,
    .config_count = KILN_COUNT(configs),
    .declines = declines,
    .estimate = estimate,
    .tile = kiln_chunked_plain_tile,
    .run = run,
};
