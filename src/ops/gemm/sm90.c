#include "base/integer.h"
#include "ops/gemm/launch.h"
#include "ops/layout.h"

#include <math.h>

typedef struct {
  int tile_m, tile_n, consumers, ping_pong, cluster;
} knobs;

/* clang-format off */
static const knobs configs[] = {
    /* Two consumers share the largest tiles, which need the least traffic. */
    {128, 256, 2, 0, 2}, {128, 256, 2, 0, 1}, {256, 128, 2, 0, 2}, {128, 192, 2, 0, 2}, {128, 192, 2, 0, 1},
    {128, 128, 2, 0, 2}, {128, 128, 2, 0, 1}, {128, 64, 2, 0, 1},
    /* Two consumers take turns, for a short K or a costly epilogue. */
    {128, 128, 2, 1, 2}, {128, 128, 2, 1, 1}, {64, 256, 2, 1, 2}, {64, 128, 2, 1, 1},
    /* Small blocks, two to an SM, spread a small product and leave room for the next kernel to start. */
    {64, 128, 1, 0, 1}, {64, 64, 1, 0, 1}, {64, 32, 1, 0, 1},
};
/* clang-format on */

enum { SLAB = 64, MAX_STAGES = 8, BARRIER_BYTES = 16 * MAX_STAGES, RESERVED_SHARED_BYTES = 1024 /* for each block */ };

/* An operand is [B, M, K] or [B, N, K]. */
static bool transposed(const kiln_tensor *operand) { return !kiln_tensor_mappable(operand); }

static kiln_tensor as_stored(kiln_tensor operand) {
  return transposed(&operand) ? kiln_tensor_transpose(operand, 1, 2) : operand;
}

bool kiln_gemm_sm90_reads(const kiln_tensor *operand) {
  kiln_tensor stored = as_stored(*operand);
  return kiln_dtype_in(operand->dtype, KILN_HALVES) && kiln_tensor_mappable(&stored);
}

static int blocks_per_sm(const knobs *k) { return k->consumers == 1 ? 2 : 1; }
static int64_t tiles_m(const kiln_call *call, const knobs *k) {
  return kiln_ceil_div(call->size[GEMM_M], (int64_t)k->tile_m * k->cluster);
}
static int64_t tiles_n(const kiln_call *call, const knobs *k) { return kiln_ceil_div(call->size[GEMM_N], k->tile_n); }
static int64_t tiles(const kiln_call *call, const knobs *k) {
  return call->size[GEMM_B] * tiles_m(call, k) * tiles_n(call, k);
}

static const char *declines(const kiln_call *call, const void *config) {
  const knobs *k = config;
  const kiln_gemm_args *args = kiln_call_args(call);
  kiln_tensor b = kiln_tensor_transpose(args->b, 1, 2);
  if (!kiln_gemm_sm90_reads(&args->a) || !kiln_gemm_sm90_reads(&b))
    return "it needs 16-bit operands, dense along one dimension and aligned to 16 bytes along the others";
  if (transposed(&b) && k->tile_n % SLAB) return "a b that is dense along N needs tiles of whole 64-column boxes";
  if (k->cluster > call->target->sm_count) return "its cluster needs more SMs than there are";
  return tiles(call, k) > INT32_MAX / 2 ? "there are too many tiles" : NULL;
}

/* Counts an SM's cycles. A step along K waits for the slowest of the tensor cores, shared memory and L2. */
static double estimate(const kiln_call *call, const void *config) {
  const knobs *k = config;
  const kiln_gemm_args *args = kiln_call_args(call);
  double m = k->tile_m, n = k->tile_n, sms = call->target->sm_count, blocks = (double)(tiles(call, k) * k->cluster);
  double l2_bytes_per_cycle = fmin(64, 48 * sms / fmin(blocks, sms));
  double step = fmax(fmax(m * n / 32, m * n / 64 + 1.5 * m + n), (m + n / k->cluster) * 128 / l2_bytes_per_cycle);
  double products = step * (double)kiln_ceil_div(call->size[GEMM_K], GEMM_TILE_K);
  double epilogue =
      400 +
      m * n * (kiln_dtype_size(args->out.dtype) + 2 * kiln_dtype_size(args->c.dtype) + (args->activation ? 6 : 0)) / 64;

  bool overlaps = k->ping_pong || k->consumers == 1;
  double each = overlaps ? fmax(products, (products + epilogue) / 2) : products + epilogue;
  double cycles = products + epilogue + (ceil(blocks / sms) - 1) * each + (k->cluster > 1 ? 1000 : 0);
  return hypot(cycles / 1600, kiln_streaming_time(kiln_call_bytes(call)) / 2) + 1;
}

static int64_t tile(const void *config, int dimension) {
  const knobs *k = config;
  return dimension == GEMM_M ? k->tile_m : dimension == GEMM_N ? k->tile_n : dimension == GEMM_K ? GEMM_TILE_K : 0;
}

static kiln_status map_operand(kiln_job *job, tensor_map *map, kiln_tensor operand, int rows, int blocks) {
  kiln_tensor stored = as_stored(operand);
  kiln_box box = transposed(&operand) ? (kiln_box){GEMM_TILE_K / blocks, SLAB} : (kiln_box){rows / blocks, GEMM_TILE_K};
  return kiln_job_tensor_map(job, map, &stored, box);
}

/* Whether bias and c can be read in aligned pairs, with no column past the edge. */
static bool whole_pairs(const kiln_gemm_args *args, const knobs *k) {
  bool bias = kiln_tensor_present(&args->bias), c = kiln_tensor_present(&args->c);
  return (bias || c) && args->out.shape[2] % k->tile_n == 0 && (!bias || kiln_tensor_vectorizable(&args->bias, 0)) &&
         (!c || kiln_tensor_vectorizable(&args->c, 2));
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  const knobs *k = config;
  const kiln_gemm_args *args = kiln_call_args(call);
  kiln_tensor b = kiln_tensor_transpose(args->b, 1, 2);
  gemm_sm90_params params = {.epilogue = kiln_gemm_epilogue(args),
                             .m = (int)call->size[GEMM_M],
                             .n = (int)call->size[GEMM_N],
                             .steps = (int)kiln_ceil_div(call->size[GEMM_K], GEMM_TILE_K),
                             .tiles_m = (int)tiles_m(call, k),
                             .tiles_n = (int)tiles_n(call, k),
                             .tiles = (int)tiles(call, k),
                             .a_batch_step = kiln_tensor_map_step(&args->a, 0),
                             .b_batch_step = kiln_tensor_map_step(&b, 0)};
  int out_size = kiln_dtype_size(args->out.dtype);
  kiln_box out_box = {16, (int)kiln_min(k->tile_n, 128 / out_size)};
  bool out_mapped = kiln_tensor_storable(&args->out);
  KILN_TRY(map_operand(job, &params.a, args->a, k->tile_m, 1));
  KILN_TRY(map_operand(job, &params.b, b, k->tile_n, k->cluster));
  if (out_mapped) KILN_TRY(kiln_job_tensor_map(job, &params.out, &args->out, out_box));

  int room = (call->target->shared_bytes + RESERVED_SHARED_BYTES) / blocks_per_sm(k) - RESERVED_SHARED_BYTES;
  int fixed_bytes = k->consumers * 4 * GEMM_OUT_BOXES * out_box.rows * out_box.columns * out_size + BARRIER_BYTES;
  int stage_bytes = (k->tile_m + k->tile_n) * GEMM_TILE_K * 2;
  int stages = (int)kiln_min(MAX_STAGES, (room - fixed_bytes) / stage_bytes);
  kiln_kernel_spec kernel = {.file = "ops/gemm/sm90.cu",
                             .entry = "gemm_sm90",
                             .threads = k->consumers == 1 ? WARPGROUP + WARP : 3 * WARPGROUP,
                             .blocks_per_sm = blocks_per_sm(k),
                             .cluster = k->cluster,
                             .shared_bytes = stages * stage_bytes + fixed_bytes,
                             .starts_early = true,
                             .defines = {{"TILE_M", k->tile_m},
                                         {"TILE_N", k->tile_n},
                                         {"CONSUMERS", k->consumers},
                                         {"PING_PONG", k->ping_pong},
                                         {"STAGES", stages},
                                         {"DTYPE", args->a.dtype},
                                         {"A_TRANSPOSED", transposed(&args->a)},
                                         {"B_TRANSPOSED", transposed(&b)},
                                         {"BIAS_DTYPE", args->bias.dtype},
                                         {"C_DTYPE", args->c.dtype},
                                         {"WHOLE_PAIRS", whole_pairs(args, k)},
                                         {"ACTIVATION", args->activation},
                                         {"OUT_DTYPE", args->out.dtype},
                                         {"OUT_MAPPED", out_mapped}}};
  int64_t clusters = kiln_min(params.tiles, call->target->sm_count * blocks_per_sm(k) / k->cluster);
  return kiln_job_launch(job, &kernel, clusters * k->cluster, &params);
}

const kiln_family kiln_gemm_sm90 = {
    .name = "gemm_sm90",
    .operation = &kiln_gemm_operation,
    .tier = KILN_TIER_TUNED,
    .instruction = "wgmma",
    .min_arch = 90,
    .max_arch = 90,
    .knobs = {"tile_m", "tile_n", "consumers", "ping_pong", "cluster"},
    .configs = configs,
    .config_count = KILN_COUNT(configs),
    .declines = declines,
    .estimate = estimate,
    .tile = tile,
    .run = run,
};
