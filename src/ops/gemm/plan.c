#include "ops/gemm/plan.h"

#include "base/integer.h"
#include "ops/layout.h"

enum { RESERVED_SHARED_BYTES = 1024 /* for each block */ };

/* `operand` has K last. Only 16-bit operands can be read transposed. */
static bool readable(const kiln_tensor *operand, bool transposed) {
  kiln_tensor stored = kiln_gemm_as_stored(operand, transposed);
  return kiln_tensor_mappable(&stored) && (!transposed || kiln_dtype_in(operand->dtype, KILN_HALVES));
}

int kiln_gemm_readable_axis(const kiln_call *call, const kiln_tensor *operand, bool is_a) {
  const kiln_gemm_args *args = kiln_call_args(call);
  bool gathered = is_a && kiln_tensor_present(&args->indices); /* only TMA rounds to TF32 as it loads */
  if (operand->dtype == KILN_FLOAT32 && (call->options.precision != KILN_PRECISION_TF32 || gathered)) return 0;
  int64_t pitch = operand->strides[kiln_gemm_ragged(call) == GEMM_RAGGED_K ? 2 : 1];
  if (gathered && pitch > INT32_MAX / 2) return 0;
  int required = kiln_gemm_required_axis(call, is_a);
  return required != 1 && readable(operand, false) ? 2 : required != 2 && readable(operand, true);
}

static void plan_operands(gemm_plan *plan, const kiln_call *call, bool swap) {
  const kiln_gemm_args *args = kiln_call_args(call);
  *(swap ? &plan->b[0] : &plan->a) = args->a;
  *(swap ? &plan->a : &plan->b[0]) = kiln_tensor_transpose(args->b, 1, 2);
  plan->products = 1 + kiln_tensor_present(&args->b_up);
  if (plan->products == 2) plan->b[1] = kiln_tensor_transpose(args->b_up, 1, 2);
  int a_axis = kiln_gemm_readable_axis(call, &plan->a, !swap),
      b_axis = kiln_gemm_readable_axis(call, &plan->b[0], swap);
  plan->readable = a_axis && b_axis, plan->a_transposed = a_axis == 1, plan->b_transposed = b_axis == 1;
  plan->ragged = kiln_gemm_ragged(call);
  plan->gather = !kiln_tensor_present(&args->indices) ? 0 : swap ? GEMM_GATHER_B : GEMM_GATHER_A;
  plan->operand_bytes = kiln_dtype_size(args->a.dtype);
}

void kiln_gemm_plan_steps(gemm_plan *plan, const kiln_call *call, int step_bytes) {
  const gemm_block *k = &plan->block;
  plan->tiling = (gemm_tiling){k->tile_m * k->cluster_m, k->tile_n / plan->products * k->cluster_n,
                               step_bytes / plan->operand_bytes, k->swap};
  plan->tiles = kiln_gemm_count_tiles(call, plan->tiling);
}

void kiln_gemm_plan(gemm_plan *plan, const kiln_call *call, gemm_block block) {
  plan->block = block;
  plan_operands(plan, call, block.swap);
  kiln_gemm_plan_steps(plan, call, GEMM_WIDTH);
  plan->cluster = block.cluster_m * block.cluster_n * block.split_k;
  plan->clusters = kiln_min(plan->tiles.most, kiln_resident_blocks(call, block.blocks_per_sm) / plan->cluster);
  plan->shared_room =
      (call->target->shared_bytes + RESERVED_SHARED_BYTES) / block.blocks_per_sm - RESERVED_SHARED_BYTES;
  /* Under swap the columns are a run-time size, which no kernel is specialised on. */
  plan->whole_columns = !block.swap && plan->tiles.n % plan->tiling.columns == 0;
}

static const char *declines_operands(const gemm_plan *plan, const kiln_call *call) {
  const gemm_block *k = &plan->block;
  if (!plan->readable)
    return "it needs operands that are aligned to 16 bytes, dense along K unless 16-bit, not dense along a ragged "
           "dimension, and TF32 if float32";
  if (plan->gather && !k->pair && (plan->gather == GEMM_GATHER_A ? k->cluster_n : k->cluster_m) > 1)
    return "a gathered operand cannot be multicast";
  int columns = k->warp_n / plan->products;
  if (plan->products == 2) {
    if (k->swap) return "a second product cannot be swapped";
    if (!readable(&plan->b[1], plan->b_transposed))
      return "b_up must be aligned, and dense along the same dimension as b";
    if (columns % 16) return "its tile does not halve into whole pieces";
  }
  const kiln_gemm_args *args = kiln_call_args(call);
  if (kiln_tensor_present(&args->block_scale_a) || kiln_tensor_present(&args->block_scale_b)) {
    if (k->swap) return "block scales cannot be swapped";
    if (kiln_tensor_present(&args->block_scale_b) && GEMM_SCALE_BLOCK % columns)
      return "its tile would span two blocks of b";
  }
  return NULL;
}

const char *kiln_gemm_plan_declines(const gemm_plan *plan, const kiln_call *call) {
  const char *reason = declines_operands(plan, call);
  if (reason) return reason;
  if (plan->tiles.steps < plan->block.split_k) return "K is too short to split";
  if (plan->clusters == 0) return "its cluster needs more SMs than it may use";
  if (plan->tiles.most > GEMM_MAX_TILES) return "there are too many tiles";
  return kiln_gemm_pieces_for(plan, call).columns ? NULL : "its tile leaves too few registers for the epilogue";
}
