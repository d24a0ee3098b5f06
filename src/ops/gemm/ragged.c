/* The GEMMs whose rows, or whose sums, come in groups of any length. */
#include "base/integer.h"
#include "ops/gemm/table.h"

#include <inttypes.h>

enum { T = K + 1, OFFSETS, ONE };

static int64_t one(const kiln_header *args, const int64_t *size) {
  (void)args, (void)size;
  return 1;
}

/* A first dimension of 1 gives every matrix the rank that it has in a dense call. */
#define DIMENSIONS(ragged, m_is_ragged)                                                                 \
  [B] = {"B", .example = 8, .run_time = true}, [M] = {"M", .example = 4096, .run_time = (m_is_ragged)}, \
  [N] = {"N", .example = 4096}, [K] = {"K", .example = 4096, .run_time = !(m_is_ragged)},               \
  [T] = {"T", .example = 2048, .run_time = true, .same_as = (ragged), .unless = AT(indices)},           \
  [OFFSETS] = {"B + 1", .same_as = B, .plus = 1}, [ONE] = {"batch", .derive = one}

static const kiln_dimension dimensions_m[] = {DIMENSIONS(M, true)}, dimensions_k[] = {DIMENSIONS(K, false)};

/* Some offsets fall below the one before, which leaves a group empty, and some leave a few rows out at either end. */
static double make_offset(int64_t total, int64_t groups, int64_t index, kiln_random *random) {
  int64_t even = total * index / groups, stray = kiln_random_below(random, 2 * total / groups + 1) - total / groups;
  if (index > 0 && index < groups) return (double)(even + stray);
  return (double)(even + (kiln_random_chance(random, 0.3) ? stray / 16 : 0));
}

static double make_m_offset(const int64_t *size, int64_t index, kiln_random *random) {
  return make_offset(size[M], kiln_max(size[B], 1), index, random);
}

static double make_k_offset(const int64_t *size, int64_t index, kiln_random *random) {
  return make_offset(size[K], kiln_max(size[B], 1), index, random);
}

/* A few are out of range. */
static double make_index(const int64_t *size, int64_t index, kiln_random *random) {
  (void)index;
  return (double)(kiln_random_below(random, size[T] + 2) - 1);
}

#define INTEGERS(dimension) .shape = {dimension}, .dtypes = KILN_INDICES, .any_layout = true

static const kiln_field fields_m[] = {
    {INPUT(a), BATCHED(ONE, T, K), .dtypes = OPERANDS},
    {INPUT(b), .shape = {B, K, N}, .dtypes = OPERANDS, .like = AT(a), WEIGHTS},
    {INPUT(offsets), INTEGERS(OFFSETS), .make = make_m_offset},
    {INPUT(indices), INTEGERS(M), .optional = true, .make = make_index},
    {INPUT(bias), BATCHED(B, N), FLOATS},
    {INPUT(c), BATCHED(ONE, M, N), FLOATS},
    {INPUT(b_up), .optional = true, .shape = {B, K, N}, .like = AT(b), WEIGHTS},
    {INPUT(bias_up), BATCHED(B, N), FLOATS},
    {INPUT(scale_a), BATCHED(ONE, M), SCALES, .broadcasts = true},
    {INPUT(scale_b), BATCHED(B, N), SCALES, .broadcasts = true},
    {INPUT(scale_b_up), BATCHED(B, N), SCALES, .broadcasts = true},
    EPILOGUE_FIELDS(ONE, 0),
};

static const kiln_field fields_k[] = {
    {INPUT(a), BATCHED(ONE, M, T), .dtypes = OPERANDS},
    {INPUT(b), BATCHED(ONE, K, N), .dtypes = OPERANDS, .like = AT(a), WEIGHTS},
    {INPUT(offsets), INTEGERS(OFFSETS), .make = make_k_offset},
    {INPUT(indices), INTEGERS(K), .optional = true, .make = make_index},
    {INPUT(bias), BATCHED(B, N), FLOATS},
    {INPUT(c), BATCHED(B, M, N), FLOATS},
    {INPUT(b_up), .optional = true, BATCHED(ONE, K, N), .like = AT(b), WEIGHTS},
    {INPUT(bias_up), BATCHED(B, N), FLOATS},
    {INPUT(scale_a), BATCHED(B, M), SCALES, .broadcasts = true},
    {INPUT(scale_b), BATCHED(B, N), SCALES, .broadcasts = true},
    {INPUT(scale_b_up), BATCHED(B, N), SCALES, .broadcasts = true},
    EPILOGUE_FIELDS(B, 0),
};

static const char *const variants_m[] = {
    "",
    "indices=int32 b_up=transposed activation=swiglu",
    ("indices=int64 epilogue='t = accum * s; D = t * u * silu_slope(g); up = t * silu(g); kept = s * silu(g) * u' "
     "operand_names=g,u,s operand0=dense operand1=dense operand2=fp32 stored_names=up,kept stored0=dense "
     "stored1=dense"),
    "b=dense",
    "a=e4m3 b=e4m3 scale_a=fp32 scale_b=fp32",
    NULL};

static const char *const variants_k[] = {"a=transposed b=dense", "a=transposed b=dense indices=int32",
                                         "a=transposed b=dense indices=int64 out=transposed", NULL};

static kiln_status check(kiln_call *call) {
  const kiln_gemm_args *args = kiln_call_args(call);
  if (kiln_tensor_present(&args->block_scale_a) || kiln_tensor_present(&args->block_scale_b))
    return KILN_FAIL(KILN_UNSUPPORTED, "ragged groups take no block scales");
  for (int d = B; d <= T; d++) {
    if (call->size[d] > KILN_MAX_MAPPED_SIZE)
      return KILN_FAIL(KILN_UNSUPPORTED, "%s is %" PRId64 "; the limit is %d", call->operation->dimensions[d].name,
                       call->size[d], KILN_MAX_MAPPED_SIZE);
  }
  return kiln_gemm_check(call);
}

const kiln_operation kiln_gemm_ragged_m_operation = {
    .id = KILN_OP_GEMM_RAGGED_M,
    .name = "gemm_ragged_m",
    .summary = "a GEMM in which each group of rows has its own b",
    TABLES(kiln_gemm_args, dimensions_m, fields_m),
    .variants = variants_m,
    .check = check,
    .products = 1,
    .flops = kiln_gemm_flops,
};

const kiln_operation kiln_gemm_ragged_k_operation = {
    .id = KILN_OP_GEMM_RAGGED_K,
    .name = "gemm_ragged_k",
    .summary = "a GEMM in which each group along K has its own result",
    TABLES(kiln_gemm_args, dimensions_k, fields_k),
    .variants = variants_k,
    .check = check,
    .products = 1,
    .flops = kiln_gemm_flops,
};
