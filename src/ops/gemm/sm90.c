#include "ops/gemm/sm90.h"

#include "base/integer.h"

enum { TOGETHER = GEMM_TOGETHER, PING_PONG = GEMM_PING_PONG, LIGHT = GEMM_LIGHT };

/* clang-format off */
static const gemm_knobs configs[] = {
    /* Large tiles need the least traffic. Many widths let the last wave of tiles come out nearly full. */
    {128, 256, 2, TOGETHER, 1, 1, 1, 0}, {128, 256, 2, TOGETHER, 2, 1, 1, 0}, {256, 128, 2, TOGETHER, 1, 1, 1, 0},
    {256, 160, 2, TOGETHER, 1, 2, 1, 0}, {256, 192, 2, TOGETHER, 1, 2, 1, 0}, {192, 192, 3, TOGETHER, 1, 1, 1, 0},
    {192, 128, 3, TOGETHER, 1, 1, 1, 0}, {128, 224, 2, TOGETHER, 1, 1, 1, 0}, {128, 192, 2, TOGETHER, 1, 1, 1, 0},
    {128, 96, 2, TOGETHER, 1, 1, 1, 0},  {128, 64, 2, TOGETHER, 1, 1, 1, 0},  {128, 64, 2, TOGETHER, 1, 2, 1, 0},
    {128, 192, 2, TOGETHER, 2, 1, 1, 0},
    /* Taking turns hides the epilogue, which matters when K is short or the epilogue costly. */
    {128, 192, 2, PING_PONG, 2, 1, 1, 0}, {128, 192, 2, PING_PONG, 1, 1, 1, 0}, {128, 160, 2, PING_PONG, 1, 1, 1, 0},
    {128, 128, 2, PING_PONG, 2, 1, 1, 0}, {128, 128, 2, PING_PONG, 1, 1, 1, 0}, {64, 256, 2, PING_PONG, 1, 1, 1, 0},
    {64, 192, 2, PING_PONG, 1, 1, 1, 0},  {64, 128, 2, PING_PONG, 1, 1, 1, 0},  {64, 96, 2, PING_PONG, 1, 1, 1, 0},
    {64, 64, 2, PING_PONG, 1, 1, 1, 0},   {64, 32, 2, PING_PONG, 1, 1, 1, 0},
    /* Small blocks leave room for the next kernel to start. */
    {64, 64, 1, LIGHT, 1, 1, 1, 0}, {64, 32, 1, LIGHT, 1, 1, 1, 0},
    /* Splitting K puts more SMs to work on a small result. */
    {128, 160, 2, TOGETHER, 1, 1, 2, 0}, {128, 128, 2, TOGETHER, 1, 1, 2, 0}, {128, 96, 2, TOGETHER, 1, 1, 2, 0},
    {128, 64, 2, TOGETHER, 1, 1, 2, 0},  {128, 64, 2, TOGETHER, 1, 1, 4, 0},  {64, 64, 1, TOGETHER, 1, 1, 2, 0},
    {64, 64, 1, TOGETHER, 1, 1, 4, 0},   {64, 32, 1, LIGHT, 1, 1, 4, 0},
    /* With few rows, the weights take the 64-row side of the instruction. */
    {64, 16, 1, LIGHT, 1, 1, 1, 1}, {64, 16, 1, LIGHT, 1, 1, 2, 1}, {64, 16, 1, LIGHT, 1, 1, 4, 1},
    /* Swapping also lets TMA store a result that is dense along M. */
    {128, 64, 2, TOGETHER, 1, 1, 1, 1}, {128, 256, 2, TOGETHER, 1, 1, 1, 1},
};
/* A ragged call has two consumers, so that the producer has a warpgroup to gather with. */
static const gemm_knobs ragged_m_configs[] = {
    {128, 256, 2, TOGETHER, 1, 1, 1, 0},  {128, 256, 2, TOGETHER, 1, 2, 1, 0},  {128, 192, 2, TOGETHER, 1, 1, 1, 0},
    {128, 128, 2, TOGETHER, 1, 1, 1, 0},  {128, 192, 2, PING_PONG, 1, 1, 1, 0}, {128, 192, 2, PING_PONG, 1, 2, 1, 0},
    {128, 128, 2, PING_PONG, 1, 1, 1, 0}, {128, 128, 2, PING_PONG, 1, 2, 1, 0}, {64, 256, 2, PING_PONG, 1, 1, 1, 0},
    {64, 128, 2, PING_PONG, 1, 1, 1, 0},
};

static const gemm_knobs ragged_k_configs[] = {
    {128, 256, 2, TOGETHER, 1, 1, 1, 0},  {128, 256, 2, TOGETHER, 2, 1, 1, 0},  {128, 192, 2, PING_PONG, 1, 1, 1, 0},
    {128, 192, 2, PING_PONG, 2, 1, 1, 0}, {128, 128, 2, PING_PONG, 1, 1, 1, 0},
    {256, 128, 2, TOGETHER, 1, 1, 1, 1},  {192, 128, 2, PING_PONG, 1, 1, 1, 1}, {128, 128, 2, PING_PONG, 1, 1, 1, 1},
};
/* clang-format on */

static int64_t tile(const void *config, int dimension) {
  const gemm_knobs *k = config;
  if (dimension == GEMM_M || dimension == GEMM_N) return (dimension == GEMM_M) != k->swap ? k->tile_m : k->tile_n;
  return dimension == GEMM_K ? GEMM_WIDTH / 2 * k->split_k : 0;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  const gemm_knobs *k = config;
  gemm_plan plan;
  kiln_gemm_sm90_plan(&plan, call, k);
  kiln_kernel_spec kernel = {
      .file = "ops/gemm/sm90.cu",
      .entry = "gemm_sm90",
      .threads = k->consumers * WARPGROUP + (k->consumers == 1 ? WARP : WARPGROUP),
      .blocks_per_sm = plan.block.blocks_per_sm,
      .cluster = plan.cluster,
      .shared_bytes = plan.shared_bytes,
      .starts_early = true,
      .defines = {{"CONSUMERS", k->consumers}, {"SCHEDULE", k->schedule}, {"FP8_STEPS", plan.fp8_steps}}};
  gemm_params params;
  KILN_TRY(kiln_gemm_prepare(job, &plan, &kernel, &params));
  return kiln_job_launch(job, &kernel, plan.clusters * plan.cluster, &params);
}

#define SM90_FAMILY(owner, list)                                                                           \
  KILN_GEMM_FAMILY(                                                                                        \
      owner, sm90, .tier = KILN_TIER_TUNED, .instruction = "wgmma", .min_arch = 90, .max_arch = 90,        \
      .knobs = {"tile_m", "tile_n", "consumers", "schedule", "cluster_m", "cluster_n", "split_k", "swap"}, \
      .configs = (list), .config_count = KILN_COUNT(list), .declines = kiln_gemm_sm90_declines,            \
      .estimate = kiln_gemm_sm90_estimate, .tile = tile, .run = run)

SM90_FAMILY(gemm, configs);
SM90_FAMILY(gemm_ragged_m, ragged_m_configs);
SM90_FAMILY(gemm_ragged_k, ragged_k_configs);
