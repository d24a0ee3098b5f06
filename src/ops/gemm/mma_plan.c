/* How a configuration of the mma.sync GEMM would take a call, and how long that would be. */
#include "base/integer.h"
#include "ops/gemm/mma.h"
#include "ops/layout.h"

#include <math.h>

enum {
  MAX_STAGES = 8,
  BARRIER_BYTES = 8 * MAX_STAGES,
  OUT_BOX_BYTES = 16 * 128,
  REGISTERS = 255,
  GATHER_REGISTERS = 8,
  LIST_REGISTERS = 6,    /* for a ragged call's tile, and the next */
  WORKING_REGISTERS = 70 /* what a thread needs besides its sums and its epilogue, mostly for the next tile's loads */
};

/* There mma.sync has only part of the tensor cores' speed, and the compiler turns its fp8 into 16 bits. */
static bool has_larger_instruction(int arch) { return arch >= 90 && arch < 120; }

static int sums_of(const mma_knobs *k) { return k->tile_m * k->tile_n / (k->warps_m * k->warps_n * WARP); }

/* A step of wide warps lasts long enough to hide the loads of the next. */
static int fewest_stages(const mma_knobs *k) { return sums_of(k) > GEMM_MMA_FEW_SUMS ? 2 : 3; }

static int stage_bytes(const gemm_plan *plan, const mma_knobs *k, int step_bytes) {
  int lines = GEMM_MMA_LINES(k->tile_m, plan->a_transposed) +
              plan->products * GEMM_MMA_LINES(plan->tiling.columns, plan->b_transposed);
  return (int)kiln_max((int64_t)lines * step_bytes, (int64_t)k->warps_m * k->warps_n * OUT_BOX_BYTES);
}

void kiln_gemm_mma_plan(gemm_plan *plan, const kiln_call *call, const mma_knobs *k, bool tma_loads) {
  kiln_gemm_plan(plan, call,
                 (gemm_block){.tile_m = k->tile_m,
                              .tile_n = k->tile_n,
                              .cluster_m = 1,
                              .cluster_n = 1,
                              .split_k = k->split_k,
                              .blocks_per_sm = k->blocks_per_sm,
                              .slabs = 1,
                              .warp_n = k->tile_n / k->warps_n,
                              .tma_loads = tma_loads});
  plan->spare_registers = REGISTERS - WORKING_REGISTERS - (plan->ragged ? LIST_REGISTERS : 0) -
                          (plan->gather ? GATHER_REGISTERS : 0) - sums_of(k);

  /* A step takes whole cache lines of K if there is room for enough of them. */
  int room = plan->shared_room - BARRIER_BYTES;
  bool fits = room / stage_bytes(plan, k, GEMM_WIDTH) >= fewest_stages(k);
  int step_bytes = fits ? GEMM_WIDTH : GEMM_WIDTH / 2;
  kiln_gemm_plan_steps(plan, call, step_bytes);
  plan->stage_bytes = stage_bytes(plan, k, step_bytes);
  plan->stages = (int)kiln_min(room / plan->stage_bytes, MAX_STAGES);
  plan->shared_bytes = plan->stages * plan->stage_bytes + BARRIER_BYTES;
}

kiln_tensor kiln_gemm_mma_operand(const gemm_plan *plan, int operand) {
  return operand ? kiln_gemm_as_stored(&plan->b[operand - 1], plan->b_transposed)
                 : kiln_gemm_as_stored(&plan->a, plan->a_transposed);
}

bool kiln_gemm_mma_whole_chunks(const gemm_plan *plan) {
  int copied = !plan->block.tma_loads ? 2 : plan->gather != 0; /* b_up has the shape of b */
  for (int operand = 0; operand < copied; operand++)
    if (kiln_gemm_mma_operand(plan, operand).shape[2] * plan->operand_bytes % 16) return false;
  return true;
}

/* These limits are those under which the compilers were seen not to spill. */
static const char *lacks_registers(const gemm_plan *plan, const kiln_call *call, const mma_knobs *k) {
  bool costly_fp8 = has_larger_instruction(call->target->arch) || k->split_k > 1;
  if (plan->operand_bytes == 1 && sums_of(k) > GEMM_MMA_FEW_SUMS / (costly_fp8 ? 2 : 1))
    return "fp8 needs registers for a second set of sums";
  if (sums_of(k) <= GEMM_MMA_FEW_SUMS || (plan->block.tma_loads && !plan->gather)) return NULL;
  if (plan->operand_bytes == 4 && plan->products > 1 && has_larger_instruction(call->target->arch))
    return "rounding two weights to TF32 needs more registers";
  if (!kiln_gemm_mma_whole_chunks(plan)) return "rows that are not multiples of 16 bytes need more registers";
  return kiln_gemm_pieces_for(plan, call).columns < 32 ? "its copies leave too few registers for the epilogue" : NULL;
}

const char *kiln_gemm_mma_declines(const kiln_call *call, const mma_knobs *k, bool tma_loads) {
  gemm_plan plan;
  kiln_gemm_mma_plan(&plan, call, k, tma_loads);
  if (plan.operand_bytes == 1 && call->target->arch < 89) return "fp8 needs sm_89";
  const char *reason = kiln_gemm_plan_declines(&plan, call);
  if (reason) return reason;
  return plan.stages < fewest_stages(k) ? "its stages do not fit in shared memory" : lacks_registers(&plan, call, k);
}

/* ---- The cost model. It counts the cycles of the busiest SM, and sets them against the time that device memory needs.
 * The rates are those of the data sheets, and the other constants were fitted to an H100's times. ---- */

static const double cycles_per_microsecond = 1900, launch_microseconds = 3;

/* What an SM gets in a cycle: 16-bit operations from mma.sync, and bytes of device memory if all SMs are at work. */
typedef struct {
  double operations, memory_bytes;
} sm_rates;

static sm_rates rates_of(int arch) {
  if (arch == 80) return (sm_rates){2048, 10};
  return has_larger_instruction(arch) ? (sm_rates){2500, 11} : (sm_rates){1024, 6};
}

/* One step of each of the blocks that run `together` on an SM, and fill each other's waits. */
static double step_cycles(const gemm_plan *plan, const mma_knobs *k, sm_rates rates, double together) {
  double bytes = (double)plan->tiling.depth * plan->operand_bytes;
  double fragment_lines = k->tile_m * k->warps_n + k->tile_n * k->warps_m;
  double products = (k->tile_m * k->tile_n / rates.operations + fragment_lines / 226) * bytes;
  double loads = (fmin(k->tile_m, (double)plan->tiles.m) + k->tile_n) * bytes / 40;
  return kiln_soft_max(together * kiln_soft_max(products, loads, 4) + 120, 1700.0 / (plan->stages - 1), 6);
}

double kiln_gemm_mma_estimate(const kiln_call *call, const mma_knobs *k, bool tma_loads) {
  gemm_plan plan;
  kiln_gemm_mma_plan(&plan, call, k, tma_loads);
  const kiln_target *gpu = call->target->whole ? call->target->whole : call->target;
  sm_rates rates = rates_of(gpu->arch);
  double sms = call->target->sm_count, tiles_each = ceil(plan.tiles.expected * k->split_k / sms);
  double together = fmin(tiles_each, k->blocks_per_sm), steps = ceil(plan.tiles.steps / k->split_k);
  double ending = kiln_gemm_epilogue_cycles(&plan, call) + (k->split_k > 1 ? 3300 : 800);
  double cycles = tiles_each / together * (steps * step_cycles(&plan, k, rates, together) + ending);
  double memory = kiln_call_bytes(call) / (rates.memory_bytes * gpu->sm_count);
  double launches = launch_microseconds + (k->split_k > 1 ? 2 : 0) + (plan.ragged ? 3 : 0); /* clearing and listing */
  return launches + kiln_soft_max(cycles * (tma_loads ? 0.95 : 1), memory, 3.5) / cycles_per_microsecond;
}
