/* The configurations of the tuned families along rows, and the model that ranks them. */
#include "ops/rows/family.h"

#include "base/integer.h"

#include <math.h>

const kiln_row_knobs kiln_rows_holding[] = {
    {256, 1, 0, 16},  {256, 2, 0, 16}, {256, 8, 1, 16}, {256, 16, 1, 16}, {512, 8, 1, 16},
    {512, 16, 1, 16}, {512, 4, 3, 16}, {512, 8, 3, 16}, {256, 4, 0, 16},
};

const kiln_row_knobs kiln_rows_summing[] = {
    {256, 1, 0, 16}, {256, 2, 3, 16}, {512, 2, 3, 16}, {256, 4, 3, 16}, {512, 4, 3, 16}, {256, 2, 0, 16},
};

const kiln_row_knobs kiln_rows_reducing[] = {
    {256, 2, 0, 16}, {256, 4, 0, 1}, {256, 4, 0, 16}, {256, 8, 0, 1}, {128, 8, 0, 8},
};

const kiln_row_knobs kiln_rows_mapping[] = {{256, 1, 0, 0}, {256, 2, 0, 0}, {256, 4, 0, 0}};

/* The model takes three bounds on a call's time, in microseconds, and blends them. Its constants were fitted to
 * timings on an H100. */

static int columns_of(const kiln_row_plan *plan) { return __builtin_popcount(plan->column_inputs | plan->column_sums); }

/* The rounds that a thread goes through for one row, over all passes. */
static double rounds_of(const kiln_row_plan *plan) {
  return plan->in_rounds ? (double)plan->rounds * (plan->row_outputs ? 2 : 1) : 1;
}

/* The operations with more column operands are those that reduce twice, or two values. */
static double reduction_time(const kiln_row_plan *plan) {
  if (plan->split) return 0;
  return (0.089 + 0.049 * (plan->team > WARP) + 0.31 * (plan->cluster > 1)) * (columns_of(plan) > 1 ? 2 : 1);
}

/* Moving the bytes. Blocks that loop have fixed shares, so the slowest SM sets their pace. */
static double memory_time(const kiln_row_plan *plan, const kiln_call *call) {
  double bytes = kiln_call_bytes(call) * (plan->in_rounds && plan->row_outputs ? 1.24 : 1);
  bytes += 7.8 * __builtin_popcount(plan->column_sums) * (double)plan->blocks / plan->cluster * (double)plan->width;
  return bytes / 3.12e6 * (1 + 0.078 * plan->loops + 0.0017 * plan->pieces + 0.0013 * plan->cluster);
}

/* Waiting: each resident block sees its tasks through one after another. */
static double waiting_time(const kiln_row_plan *plan, const kiln_call *call, double tasks) {
  const double load = 0.61;
  double bytes = (double)plan->threads * plan->pieces * plan->vector *
                 kiln_row_plan_bytes(plan, plan->row_inputs | plan->row_outputs);
  double round = (plan->stages > 1 ? 0 : load) + 0.015 * plan->pieces + bytes / 130e3;
  int64_t resident = kiln_min(plan->blocks, kiln_row_plan_resident(plan, call));
  double turns = fmax(tasks / (double)kiln_max(resident, 1), 1);
  if (plan->loops) turns = ceil(turns);
  return turns * (reduction_time(plan) + rounds_of(plan) * round) + (plan->stages > 1 ? load : 0);
}

/* Issuing the instructions, on the busiest SM. */
static double issue_time(const kiln_row_plan *plan, const kiln_call *call, double tasks) {
  double elements = rounds_of(plan) * plan->pieces * plan->vector;
  double thread = elements * (0.11e-4 + 0.44e-4 * columns_of(plan)) + 8.8e-4 * reduction_time(plan);
  return ceil(tasks / call->target->sm_count) * plan->threads * thread;
}

double kiln_rows_estimate(const kiln_call *call, const void *config) {
  kiln_row_plan plan;
  kiln_row_plan_make(&plan, call, config);
  double tasks = (double)(plan.loops ? kiln_ceil_div(plan.rows * plan.team, plan.threads) : plan.blocks);
  double launches = 1.3 + (kiln_row_plan_sums_apart(&plan) || !plan.row_outputs ? 2.6 : 0);
  double bounds[] = {memory_time(&plan, call), waiting_time(&plan, call, tasks), issue_time(&plan, call, tasks)};
  return launches + pow(pow(bounds[0], 4) + pow(bounds[1], 4) + pow(bounds[2], 4), 0.25);
}
