/* How a configuration of the Hopper GEMM would take a call: its tiles, stages and registers. */
#include "base/integer.h"
#include "ops/gemm/sm90.h"

enum {
  MAX_STAGES = 16,
  BARRIER_BYTES = 16 * MAX_STAGES + 16,
  LIST_REGISTERS = 6,    /* for a ragged call's tile, and the next */
  WORKING_REGISTERS = 30 /* what a consumer needs besides its sums and its epilogue */
};

static int slabs_of(const gemm_knobs *k) {
  return k->tile_m / GEMM_SLAB / (k->schedule == GEMM_PING_PONG ? 1 : k->consumers);
}

/* What four steps lose is far below the rounding of a bfloat16 result, but would show in any other. */
static int fp8_steps(const kiln_gemm_args *args, const gemm_knobs *k) {
  if (!kiln_dtype_in(args->a.dtype, KILN_FP8S)) return 0;
  bool scaled = kiln_tensor_present(&args->block_scale_a) || kiln_tensor_present(&args->block_scale_b);
  bool coarse = args->out.dtype == KILN_BFLOAT16 && !args->epilogue;
  return coarse && !scaled && slabs_of(k) == 1 ? 4 : 1;
}

static int spare_registers(const gemm_knobs *k, const gemm_plan *plan) {
  bool busy_producer = plan->ragged || (plan->products > 1 && (k->tile_n <= 64 || k->cluster_n > 1));
  int registers = k->schedule == GEMM_LIGHT ? 168 : k->consumers == 3 ? 160 : busy_producer ? 232 : 240;
  return registers - WORKING_REGISTERS - (plan->ragged ? LIST_REGISTERS : 0) - slabs_of(k) * k->tile_n / 2;
}

void kiln_gemm_sm90_plan(gemm_plan *plan, const kiln_call *call, const gemm_knobs *k) {
  kiln_gemm_plan(plan, call,
                 (gemm_block){.tile_m = k->tile_m,
                              .tile_n = k->tile_n,
                              .cluster_m = k->cluster_m,
                              .cluster_n = k->cluster_n,
                              .split_k = k->split_k,
                              .blocks_per_sm = k->schedule == GEMM_LIGHT ? 2 : 1,
                              .slabs = slabs_of(k),
                              .warp_n = k->tile_n,
                              .swap = k->swap,
                              .tma_loads = true,
                              .tma_stores = true});
  plan->fp8_steps = fp8_steps(kiln_call_args(call), k);
  plan->spare_registers = spare_registers(k, plan);

  int fixed_bytes = k->consumers * 4 * GEMM_OUT_BOXES * 16 * 128 + BARRIER_BYTES;
  plan->stage_bytes = (k->tile_m + (int)kiln_round_up(k->tile_n, plan->b_transposed ? GEMM_SLAB : 1)) * GEMM_WIDTH;
  plan->stages = (int)kiln_min(MAX_STAGES, (plan->shared_room - fixed_bytes) / plan->stage_bytes);
  plan->shared_bytes = plan->stages * plan->stage_bytes + fixed_bytes;
}

const char *kiln_gemm_sm90_declines(const kiln_call *call, const void *config) {
  const gemm_knobs *k = config;
  gemm_plan plan;
  kiln_gemm_sm90_plan(&plan, call, k);
  const char *reason = kiln_gemm_plan_declines(&plan, call);
  if (reason) return reason;
  if (plan.products == 2 && plan.b_transposed && k->tile_n / 2 % GEMM_SLAB)
    return "its tile does not halve into whole boxes";
  if (plan.operand_bytes == 1 && (k->schedule == GEMM_PING_PONG || plan.spare_registers < k->tile_n / 2))
    return "fp8 needs registers for a second set of sums, and consumers that work together";
  return NULL;
}
