/* The configurations of the tuned families along rows, and the model that ranks them. */
#include "ops/rows/family.h"

#include "base/integer.h"

#include <math.h>

const kiln_row_knobs kiln_rows_holding[] = {
    {256, 1, 0, 16}, {256, 2, 0, 16}, {256, 8, 1, 16}, {256, 16, 1, 16},  {512, 8, 1, 16},
    {512, 4, 3, 16}, {512, 8, 3, 16}, {256, 4, 0, 16}, {1024, 13, 1, 16},
};

const kiln_row_knobs kiln_rows_summing[] = {
    {256, 1, 0, 16}, {256, 2, 3, 16}, {512, 2, 3, 16}, {256, 4, 3, 16},
    {512, 4, 3, 16}, {256, 2, 0, 16}, {256, 8, 2, 16}, {128, 8, 2, 16},
};

const kiln_row_knobs kiln_rows_reducing[] = {
    {256, 2, 0, 16}, {256, 4, 0, 1}, {256, 4, 0, 16}, {256, 8, 0, 1}, {128, 8, 0, 8},
};

const kiln_row_knobs kiln_rows_mapping[] = {{256, 1, 0, 0}, {256, 2, 0, 0}, {256, 4, 0, 0}};

/* The model blends four bounds on a call's time, in microseconds. Its constants were fitted to timings on an H100. */

static const double load_time = 0.34, block_start_time = 0.8e-3;

static int columns_of(const kiln_row_plan *plan) { return __builtin_popcount(plan->column_inputs | plan->column_sums); }

/* The rounds that a thread goes through for one row, over all passes. */
static double rounds_of(const kiln_row_plan *plan) {
  return plan->in_rounds ? (double)plan->rounds * (plan->row_outputs ? 2 : 1) : 1;
}

/* The operations with more column operands are those that reduce twice, or two values. */
static double reduction_time(const kiln_row_plan *plan) {
  if (plan->split) return 0;
  return (0.095 + 0.098 * (plan->team > WARP) + 0.51 * (plan->cluster > 1)) * (columns_of(plan) > 1 ? 2 : 1);
}

/* What one block takes over one task, with the SM to itself. */
static double task_time(const kiln_row_plan *plan) {
  double bytes = (double)plan->threads * plan->pieces * plan->vector *
                 kiln_row_plan_bytes(plan, plan->row_inputs | plan->row_outputs);
  double round = (plan->stages > 1 ? 0 : load_time) + 0.0056 * plan->pieces + bytes / 63e3;
  return reduction_time(plan) + rounds_of(plan) * round;
}

/* Moving the bytes, and the tail in which the last tasks end. Blocks that loop have fixed shares, so the slowest SM
 * sets their pace, and more so when large clusters have to share SMs. */
static double memory_time(const kiln_row_plan *plan, const kiln_call *call) {
  double bytes = kiln_call_bytes(call) * (plan->in_rounds && plan->row_outputs ? 1.47 : 1);
  bytes += 12.0 * __builtin_popcount(plan->column_sums) * (double)plan->blocks / plan->cluster * (double)plan->width;
  double imbalance =
      plan->loops ? 0.057 + 0.095 * (plan->cluster > 2 && plan->blocks_per_sm > 1) : 0.015 / plan->blocks_per_sm;
  return bytes / 3.07e6 * (1 + imbalance + 0.0017 * plan->pieces + 0.0015 * plan->cluster) + 0.64 * task_time(plan);
}

/* Waiting: each resident block sees its tasks through one after another. */
static double waiting_time(const kiln_row_plan *plan, const kiln_call *call, double tasks) {
  int64_t resident = kiln_min(plan->blocks, kiln_row_plan_resident(plan, call));
  double turns = fmax(tasks / (double)kiln_max(resident, 1), 1);
  return (plan->loops ? ceil(turns) : turns) * task_time(plan) + (plan->stages > 1 ? load_time : 0);
}

/* Issuing the instructions, on the busiest SM. */
static double issue_time(const kiln_row_plan *plan, const kiln_call *call, double tasks) {
  double elements = rounds_of(plan) * plan->pieces * plan->vector;
  double thread = elements * (0.19e-4 + 0.36e-4 * columns_of(plan)) + 9.4e-4 * reduction_time(plan);
  double sms = call->target->sm_count * (plan->cluster > 2 ? 10 : 11) / 11.0;
  return ceil(tasks / sms) * plan->threads * thread;
}

double kiln_rows_estimate(const kiln_call *call, const void *config) {
  kiln_row_plan plan;
  kiln_row_plan_make(&plan, call, config);
  double tasks = (double)(plan.loops ? kiln_ceil_div(plan.rows * plan.team, plan.threads) : plan.blocks);
  double bounds[] = {memory_time(&plan, call), waiting_time(&plan, call, tasks), issue_time(&plan, call, tasks),
                     (double)plan.blocks * block_start_time};
  double blend = 0;
  for (int i = 0; i < KILN_COUNT(bounds); i++) blend += pow(bounds[i], 4);
  double closing = 0.08 * plan.pieces * __builtin_popcount(plan.column_sums); /* a thread writes its sums in turn */
  return 0.87 + closing + (kiln_row_plan_sums_apart(&plan) || !plan.row_outputs ? 1.5 : 0) + pow(blend, 0.25);
}
