/* The cost model of the Hopper GEMM. It counts the cycles of the busiest SM, and sets them against the time that device
 * memory needs. The constants were fitted to an H100's times for every configuration on 285 drawn calls. */
#include "ops/gemm/sm90.h"
#include "ops/layout.h"

#include <math.h>

static const double cycles_per_microsecond = 2180, memory_bytes_per_microsecond = 2.98e6, launch_microseconds = 1.85;
static const double gathered_row = 1.2; /* against one that TMA loads */

/* The rows of an operand that a block loads in a step, weighed by what they cost. Rows that do not start on a cache
 * line cost more, and only for those does multicasting show a gain. */
static double row_cost(const kiln_tensor *operand, bool transposed, double tile, double mean_rows, int sharers) {
  int64_t pitch = operand->strides[transposed ? 2 : 1] * kiln_dtype_size(operand->dtype);
  double rows = sharers > 1 || transposed ? tile : mean_rows;
  if (transposed) rows = GEMM_SLAB * ceil(rows / GEMM_SLAB);
  if (pitch % 128 == 0 || operand->shape[1] == 1) return rows;
  return rows * (pitch % 32 ? 1.87 : 1.35) * (sharers > 1 ? 0.58 : 1);
}

/* `busy` is the share of the SMs at work: the more there are, the lower the clock and the less L2 has for each.
 * `together` is the blocks that share an SM, and fill each other's waits. */
static double step_cycles(const gemm_knobs *k, const gemm_plan *plan, double busy, double together) {
  double rows = (plan->gather == GEMM_GATHER_A ? gathered_row : 1) *
                    row_cost(&plan->a, plan->a_transposed, k->tile_m,
                             (double)plan->tiles.m / (double)(plan->tiles.tiles_m * k->cluster_m), k->cluster_n) +
                (plan->gather == GEMM_GATHER_B ? gathered_row : 1) * 0.716 * plan->products *
                    row_cost(&plan->b[0], plan->b_transposed, (double)k->tile_n / plan->products,
                             (double)plan->tiles.n / (double)(plan->tiles.tiles_n * k->cluster_n), k->cluster_m);
  double products = k->tile_m * k->tile_n / 32.0 * (1 + 0.29 * busy) + 0.084 * rows * busy;
  /* fp8 draws the most power, so there the traffic that multicasting saves comes back as clock rate. */
  if (plan->fp8_steps) products *= 1 + 0.08 / plan->fp8_steps + (k->cluster_m * k->cluster_n > 1 ? 0 : 0.02 * busy);
  double loads = rows * GEMM_WIDTH * kiln_soft_max(1 / 64.0, busy / 43, 6);
  double latency = kiln_soft_max(264, 1810.0 / plan->stages, 6) / together;
  return kiln_soft_max(kiln_soft_max(products, loads, 6), latency, 6);
}

double kiln_gemm_sm90_estimate(const kiln_call *call, const void *config) {
  const gemm_knobs *k = config;
  gemm_plan plan;
  kiln_gemm_sm90_plan(&plan, call, k);
  bool wide_cluster = plan.cluster > 2; /* these do not pack into every SM */
  double sms = call->target->sm_count, blocks = plan.tiles.expected * plan.cluster;
  double waves = ceil(blocks / (wide_cluster ? sms / 1.1 : sms)), busy = blocks / waves / sms;

  double products =
      ceil(plan.tiles.steps / k->split_k) * step_cycles(k, &plan, busy, fmin(waves, plan.block.blocks_per_sm));
  double alone = products + kiln_gemm_epilogue_cycles(&plan, call);
  /* Uneven tiles put blocks out of step, so that they share less in L2, and consumers that work together idle more. */
  if (plan.ragged == GEMM_RAGGED_M && k->schedule == GEMM_TOGETHER) alone += 1000;
  double each_further = k->schedule == GEMM_TOGETHER ? alone : kiln_soft_max(products, 0.634 * alone, 4);
  double start = 2.76 * (k->tile_m + k->tile_n) + (plan.cluster > 1 ? 458 : 0);
  double cycles =
      start + alone + (waves - 1) * each_further * (plan.ragged == GEMM_RAGGED_M && plan.cluster > 1 ? 0.98 : 1);

  double idle = (waves > 1 ? 0.68 : 0.18) * (1 - busy) * (1 - busy);
  double memory = kiln_call_bytes(call) / memory_bytes_per_microsecond * (wide_cluster ? 1.17 : 1) * (1 + idle);
  return launch_microseconds + kiln_soft_max(cycles / cycles_per_microsecond, memory, 3.5);
}
