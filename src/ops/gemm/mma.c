/* Three families run mma.cu: gemm_sm80 loads its operands with cp.async, gemm_sm89 does the same for Ada's fp8, and
 * gemm_sm120 loads with TMA. */
#include "ops/gemm/mma.h"

#include "base/integer.h"

/* clang-format off */
static const mma_knobs dense[] = {
    /* Warps of 64 x 64 are the fastest. Narrower ones have room for fp8 and for any epilogue. */
    {256, 128, 4, 2, 1, 1}, {128, 128, 4, 2, 1, 1}, {64, 128, 2, 2, 2, 1},
    /* Small tiles, and splitting K, put more SMs to work on a small result. */
    {64, 64, 2, 2, 2, 1}, {128, 128, 4, 2, 1, 2}, {64, 64, 2, 2, 2, 4},
    /* Few rows. */
    {32, 64, 2, 2, 2, 1}, {16, 32, 1, 2, 2, 1}, {16, 128, 1, 4, 2, 4}};
static const mma_knobs ragged_m[] = {{128, 256, 2, 4, 1, 1}, {64, 128, 2, 2, 2, 1}, {16, 128, 1, 4, 2, 1}};
static const mma_knobs ragged_k[] = {{128, 256, 2, 4, 1, 1}, {64, 128, 2, 2, 2, 1}};

/* Those that have registers for fp8 beside the addresses of their copies. */
static const mma_knobs dense_89[] = {{64, 128, 2, 2, 2, 1}, {64, 64, 2, 2, 2, 1}, {64, 64, 2, 2, 2, 4},
                                     {32, 64, 2, 2, 2, 1},  {16, 32, 1, 2, 2, 1}, {16, 128, 1, 4, 2, 4}};
static const mma_knobs ragged_m_89[] = {{64, 128, 2, 2, 2, 1}, {16, 128, 1, 4, 2, 1}};
/* clang-format on */

static int64_t tile(const void *config, int dimension) {
  const mma_knobs *k = config;
  if (dimension == GEMM_M || dimension == GEMM_N) return dimension == GEMM_M ? k->tile_m : k->tile_n;
  return dimension == GEMM_K ? GEMM_WIDTH / 2 * k->split_k : 0;
}

static gemm_stored describe_operand(const gemm_plan *plan, int operand) {
  kiln_tensor stored = kiln_gemm_mma_operand(plan, operand);
  int64_t pitch = stored.shape[1] > 1 ? stored.strides[1] : 0;
  return (gemm_stored){stored.data, kiln_gemm_matrix(&stored).batch * plan->operand_bytes, pitch * plan->operand_bytes};
}

static kiln_status run(kiln_job *job, const kiln_call *call, const mma_knobs *k, bool tma_loads) {
  gemm_plan plan;
  kiln_gemm_mma_plan(&plan, call, k, tma_loads);
  int warps = k->warps_m * k->warps_n;
  gemm_mma_params params = {0};
  for (int i = 0; i <= plan.products; i++) params.operands[i] = describe_operand(&plan, i);
  if (k->split_k > 1) {
    const int64_t shape[] = {plan.tiles.most, k->split_k, k->tile_m, k->tile_n};
    params.arrivals = kiln_job_zeroed(job, (uint64_t)plan.tiles.most * warps * sizeof(u32));
    params.partials = kiln_job_scratch(job, KILN_FLOAT32, KILN_COUNT(shape), shape).data;
  }
  kiln_kernel_spec kernel = {.file = "ops/gemm/mma.cu",
                             .entry = "gemm_mma",
                             .threads = warps * WARP,
                             .blocks_per_sm = k->blocks_per_sm,
                             .shared_bytes = plan.shared_bytes,
                             .starts_early = true,
                             .defines = {{"WARPS_N", k->warps_n},
                                         {"TMA_LOADS", tma_loads},
                                         {"WHOLE_CHUNKS", kiln_gemm_mma_whole_chunks(&plan)}}};
  KILN_TRY(kiln_gemm_prepare(job, &plan, &kernel, &params.common));
  return kiln_job_launch(job, &kernel, plan.clusters * plan.cluster, &params);
}

/* The fp8 of mma.sync is untried where it is the hardware's own, so there it is left to the families that are checked
 * first. From sm_90 to sm_103 the compiler carries it out in 16 bits. */
static const char *leaves_to_another(const kiln_call *call, int family_arch) {
  const kiln_gemm_args *args = kiln_call_args(call);
  bool fp8 = kiln_dtype_in(args->a.dtype, KILN_FP8S), native = call->target->arch == 89 || call->target->arch >= 120;
  if (family_arch == 80 && fp8 && native) return "fp8 has a family of its own on this GPU";
  return family_arch == 89 && !fp8 ? "it is only for fp8" : NULL;
}

#define MMA_FUNCTIONS(arch, tma_loads)                                                      \
  static const char *declines_##arch(const kiln_call *call, const void *config) {           \
    const char *reason = leaves_to_another(call, arch);                                     \
    return reason ? reason : kiln_gemm_mma_declines(call, config, tma_loads);               \
  }                                                                                         \
  static double estimate_##arch(const kiln_call *call, const void *config) {                \
    return kiln_gemm_mma_estimate(call, config, tma_loads);                                 \
  }                                                                                         \
  static kiln_status run_##arch(kiln_job *job, const kiln_call *call, const void *config) { \
    return run(job, call, config, tma_loads);                                               \
  }

#define MMA_FAMILY(owner, arch, list)                                                                                  \
  KILN_GEMM_FAMILY(owner, sm##arch, .tier = KILN_TIER_TUNED, .instruction = "mma.sync", .min_arch = (arch),            \
                   .max_arch = (arch) == 89 ? 89 : 0, .untried = (arch) != 80,                                         \
                   .knobs = {"tile_m", "tile_n", "warps_m", "warps_n", "blocks_per_sm", "split_k"}, .configs = (list), \
                   .config_count = KILN_COUNT(list), .declines = declines_##arch, .estimate = estimate_##arch,         \
                   .tile = tile, .run = run_##arch)

MMA_FUNCTIONS(80, false)
MMA_FAMILY(gemm, 80, dense);
MMA_FAMILY(gemm_ragged_m, 80, ragged_m);
MMA_FAMILY(gemm_ragged_k, 80, ragged_k);

MMA_FUNCTIONS(89, false)
MMA_FAMILY(gemm, 89, dense_89);
MMA_FAMILY(gemm_ragged_m, 89, ragged_m_89);

MMA_FUNCTIONS(120, true)
MMA_FAMILY(gemm, 120, dense);
MMA_FAMILY(gemm_ragged_m, 120, ragged_m);
MMA_FAMILY(gemm_ragged_k, 120, ragged_k);
