#include "base/integer.h"
#include "ops/gemm/params.cuh"
#include "ops/gemm/program.h"
#include "ops/gemm/tiles.h"
#include "ops/layout.h"

enum { DEPTH = GEMM_GENERAL_DEPTH, THREADS = 256 };

typedef struct {
  int tile; /* its side */
} knobs;

static const knobs configs[] = {{128}, {64}};

/* The dimension of a or b that loads run along, an aligned one if there is one; 0 if neither is dense. */
static int dense_axis(const kiln_tensor *operand) {
  for (int axis = 2; axis > 0; axis--)
    if (kiln_tensor_vectorizable(operand, axis)) return axis;
  return operand->strides[2] == 1 ? 2 : operand->strides[1] == 1;
}

static bool aligned(const kiln_tensor *operand) {
  return !kiln_tensor_present(operand) || kiln_tensor_vectorizable(operand, dense_axis(operand));
}

static const char *declines(const kiln_call *call, const void *config) {
  const kiln_gemm_args *args = kiln_call_args(call);
  if (args->a.dtype != KILN_FLOAT32) return "it is for float32";
  if (!dense_axis(&args->a) || !dense_axis(&args->b)) return "it needs operands that are dense along one dimension";
  if (!kiln_tensor_present(&args->b_up)) return NULL;
  if (dense_axis(&args->b_up) != dense_axis(&args->b)) return "b_up must be dense along the same dimension as b";
  return ((const knobs *)config)->tile == 64 ? NULL : "its tile leaves no registers for a second product";
}

static int64_t tile_count(const kiln_call *call, int side) {
  return call->size[GEMM_B] * kiln_ceil_div(call->size[GEMM_M], side) * kiln_ceil_div(call->size[GEMM_N], side);
}

/* The smaller tile reads twice as much shared memory for each multiplication. */
static double estimate(const kiln_call *call, const void *config) {
  int side = ((const knobs *)config)->tile;
  double flops_per_microsecond = side == 128 ? 3.2e5 : 2.2e5; /* on one SM */
  const kiln_gemm_args *args = kiln_call_args(call);
  double tile_flops =
      2.0 * (1 + kiln_tensor_present(&args->b_up)) * side * side * (double)kiln_round_up(call->size[GEMM_K], DEPTH);
  return 4 + (double)kiln_ceil_div(tile_count(call, side), call->target->sm_count) * tile_flops / flops_per_microsecond;
}

static int64_t tile(const void *config, int dimension) {
  return dimension == GEMM_K ? DEPTH : dimension == GEMM_M || dimension == GEMM_N ? ((const knobs *)config)->tile : 0;
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  const kiln_gemm_args *args = kiln_call_args(call);
  int side = ((const knobs *)config)->tile;
  kiln_tensor b = kiln_tensor_transpose(args->b, 1, 2), b_up = kiln_tensor_transpose(args->b_up, 1, 2);
  gemm_general_params params = {.a = kiln_gemm_matrix(&args->a),
                                .b = {kiln_gemm_matrix(&b), kiln_gemm_matrix(&b_up)},
                                .batches = call->size[GEMM_B],
                                .m = call->size[GEMM_M],
                                .n = call->size[GEMM_N],
                                .k = call->size[GEMM_K],
                                .order.rows = call->packing.count};
  kiln_kernel_spec kernel = {.file = "ops/gemm/fp32.cu",
                             .entry = "gemm_fp32",
                             .threads = THREADS,
                             .blocks_per_sm = side == 128 || kiln_tensor_present(&b_up) ? 1 : 2,
                             .shared_bytes = 2 * 2 * DEPTH * (side + 4) * (int)sizeof(float),
                             .starts_early = true,
                             .defines = {{"TILE", side},
                                         {"PRODUCTS", 1 + kiln_tensor_present(&b_up)},
                                         {"A_TRANSPOSED", dense_axis(&args->a) == 1},
                                         {"B_TRANSPOSED", dense_axis(&args->b) == 2},
                                         {"ALIGNED", aligned(&args->a) && aligned(&args->b) && aligned(&args->b_up)},
                                         {"COUNTED", kiln_gemm_counted(call, false)},
                                         {"WHOLE_TILES", false},
                                         {"FAST_MATH", false}}};
  kiln_program program;
  KILN_TRY(kiln_program_build(&program, args));
  kiln_program_bind(&program, false, &kernel, &params.epilogue);
  return kiln_job_launch(job, &kernel,
                         kiln_min(tile_count(call, side), kiln_resident_blocks(call, kernel.blocks_per_sm)), &params);
}

const kiln_family kiln_gemm_fp32 = {
    .name = "gemm_fp32",
    .operation = &kiln_gemm_operation,
    .tier = KILN_TIER_TUNED,
    .knobs = {"tile"},
    .configs = configs,
    .config_count = KILN_COUNT(configs),
    .declines = declines,
    .estimate = estimate,
    .tile = tile,
    .run = run,
};
