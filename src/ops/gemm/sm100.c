/* The GEMM of sm_100 and sm_103: its configurations, what they take, and a cost model that was never measured.
 */
#include "base/integer.h"
#include "ops/gemm/plan.h"

#include <math.h>

typedef struct {
  int tile_n;
  int blocks; /* 2 for a pair, whose tile has twice the rows */
  int swap;   /* it computes the transpose, so that tile_n counts the caller's rows */
} knobs;

/* clang-format off */
static const knobs configs[] = {
    /* A pair reads each column of b once for 256 rows, which saves both L2 and shared memory. */
    {256, 2, 0}, {192, 2, 0}, {128, 2, 0}, {64, 2, 0},
    /* Narrow tiles put more SMs to work on a small result. */
    {256, 1, 0}, {192, 1, 0}, {128, 1, 0}, {64, 1, 0}, {32, 1, 0},
    /* With few rows, the weights take the 128-row side of the instruction. */
    {16, 1, 1}, {64, 1, 1},
    /* Swapping also lets TMA store a result that is dense along M. */
    {256, 2, 1},
};

static const knobs ragged_m_configs[] = {{256, 2, 0}, {128, 2, 0}, {256, 1, 0}, {128, 1, 0}, {64, 1, 0}};
static const knobs ragged_k_configs[] = {{256, 2, 0}, {128, 2, 0}, {256, 1, 0}, {128, 1, 0}, {128, 1, 1}, {256, 2, 1}};
/* clang-format on */

enum {
  TILE_M = 128,
  FINISHERS = 8, /* warps */
  MAX_STAGES = 16,
  BARRIER_BYTES = 16 * (MAX_STAGES + 4) + 16,
  OTHER_REGISTERS = 40,   /* for each thread that is not a finisher */
  WORKING_REGISTERS = 30, /* what a finisher needs besides its sums and its epilogue */
  SCALING_REGISTERS = 16, /* to spare under block scales, where it holds all its sums at once */
  LIST_REGISTERS = 6      /* for a ragged call's tile, and the next */
};

static int warpgroups(const gemm_plan *plan) { return plan->gather ? 4 : 3; }
static int finisher_registers(const gemm_plan *plan) { return plan->gather ? 216 : 232; }

static gemm_plan plan_of(const kiln_call *call, const knobs *k) {
  gemm_plan plan;
  kiln_gemm_plan(&plan, call,
                 (gemm_block){.tile_m = TILE_M,
                              .tile_n = k->tile_n,
                              .cluster_m = k->blocks,
                              .cluster_n = 1,
                              .split_k = 1,
                              .blocks_per_sm = 1,
                              .slabs = 1,
                              .warp_n = k->tile_n,
                              .swap = k->swap,
                              .pair = k->blocks == 2,
                              .tma_loads = true,
                              .tma_stores = true});
  const kiln_gemm_args *args = kiln_call_args(call);
  bool scaled = kiln_tensor_present(&args->block_scale_a) || kiln_tensor_present(&args->block_scale_b);
  plan.spare_registers = finisher_registers(&plan) - WORKING_REGISTERS - k->tile_n / 2 -
                         (scaled ? SCALING_REGISTERS : 0) - (plan.ragged ? LIST_REGISTERS : 0);
  int fixed_bytes = FINISHERS * GEMM_OUT_BOXES * 16 * 128 + BARRIER_BYTES;
  plan.stage_bytes = (TILE_M + k->tile_n / k->blocks) * GEMM_WIDTH;
  plan.stages = (int)kiln_min(MAX_STAGES, (plan.shared_room - fixed_bytes) / plan.stage_bytes);
  plan.shared_bytes = plan.stages * plan.stage_bytes + fixed_bytes;
  return plan;
}

static const char *declines(const kiln_call *call, const void *config) {
  const knobs *k = config;
  gemm_plan plan = plan_of(call, k);
  const char *reason = kiln_gemm_plan_declines(&plan, call);
  if (reason) return reason;
  if (plan.b_transposed && k->tile_n / kiln_max(k->blocks, plan.products) % GEMM_SLAB)
    return "its part of a transposed b is not whole boxes";
  return NULL;
}

/* The rates are estimates for a B200. A step is as long as the slowest of its products, their reads of shared memory,
 * its loads from L2 and the wait for those; an epilogue hides behind the next tile's steps. */
static double estimate(const kiln_call *call, const void *config) {
  static const double cycles_per_microsecond = 1800, memory_bytes_per_microsecond = 7e6, launch_microseconds = 2.5;
  static const double shared_bytes_per_cycle = 128, load_bytes_per_cycle = 64, load_cycles = 1800;
  const knobs *k = config;
  gemm_plan plan = plan_of(call, k);
  int64_t rows = plan.ragged || plan.a_transposed || k->blocks == 2 ? TILE_M : kiln_min(plan.tiles.m, TILE_M);
  double loaded = plan.stage_bytes - (double)(TILE_M - rows) * GEMM_WIDTH;
  double step = fmax(fmax(2.0 * k->tile_n, plan.stage_bytes / shared_bytes_per_cycle),
                     fmax(loaded / load_bytes_per_cycle, load_cycles / plan.stages));
  double products = ceil(plan.tiles.steps) * step, epilogue = kiln_gemm_epilogue_cycles(&plan, call);
  double waves = ceil(plan.tiles.expected / (double)kiln_max(plan.clusters, 1));
  double cycles = 500.0 * k->blocks + products + epilogue + (waves - 1) * fmax(products, epilogue);
  return launch_microseconds +
         hypot(cycles / cycles_per_microsecond, kiln_call_bytes(call) / memory_bytes_per_microsecond);
}

static int64_t tile(const void *config, int dimension) {
  const knobs *k = config;
  if (dimension == GEMM_M || dimension == GEMM_N)
    return (dimension == GEMM_M) != k->swap ? TILE_M * k->blocks : k->tile_n;
  return dimension == GEMM_K ? GEMM_WIDTH / 2 : 0;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  gemm_plan plan = plan_of(call, config);
  kiln_kernel_spec kernel = {
      .file = "ops/gemm/sm100.cu",
      .entry = "gemm_sm100",
      .threads = warpgroups(&plan) * WARPGROUP,
      .cluster = plan.cluster,
      .shared_bytes = plan.shared_bytes,
      .starts_early = true,
      .defines = {{"FINISHER_REGISTERS", finisher_registers(&plan)}, {"OTHER_REGISTERS", OTHER_REGISTERS}}};
  gemm_params params;
  KILN_TRY(kiln_gemm_prepare(job, &plan, &kernel, &params));
  return kiln_job_launch(job, &kernel, plan.clusters * plan.cluster, &params);
}

#define SM100_FAMILY(owner, list)                                                                                     \
  KILN_GEMM_FAMILY(owner, sm100, .tier = KILN_TIER_TUNED, .instruction = "tcgen05", .min_arch = 100, .max_arch = 103, \
                   .untried = true, .knobs = {"tile_n", "blocks", "swap"}, .configs = (list),                         \
                   .config_count = KILN_COUNT(list), .declines = declines, .estimate = estimate, .tile = tile,        \
                   .run = run)

SM100_FAMILY(gemm, configs);
SM100_FAMILY(gemm_ragged_m, ragged_m_configs);
SM100_FAMILY(gemm_ragged_k, ragged_k_configs);
