/* The configurations of the tuned families along rows, and the model that ranks them. */
#include "ops/rows/family.h"

#include "base/integer.h"

#include <math.h>

const kiln_row_knobs kiln_rows_holding[] = {
    {256, 1, 0, 16},  {1024, 1, 0, 16}, {1024, 2, 0, 16}, {256, 4, 0, 16},  {512, 4, 0, 16},
    {256, 8, 0, 16},  {256, 4, 1, 16},  {256, 8, 1, 16},  {256, 16, 1, 16}, {512, 8, 1, 16},
    {512, 16, 1, 16}, {256, 4, 3, 16},  {512, 4, 3, 16},  {512, 8, 3, 16},  {256, 2, 0, 16},
};

const kiln_row_knobs kiln_rows_summing[] = {
    {256, 1, 0, 16}, {256, 2, 0, 16}, {512, 1, 0, 16}, {512, 2, 0, 16}, {512, 1, 4, 16},
    {256, 2, 3, 16}, {512, 2, 3, 16}, {256, 4, 3, 16}, {512, 4, 3, 16}, {512, 8, 0, 16},
};

const kiln_row_knobs kiln_rows_reducing[] = {
    {256, 1, 0, 16}, {256, 2, 0, 16}, {1024, 2, 0, 16}, {256, 4, 0, 1}, {1024, 4, 0, 1},
    {256, 4, 0, 4},  {256, 4, 0, 16}, {256, 8, 0, 1},   {128, 8, 0, 8},
};

const kiln_row_knobs kiln_rows_mapping[] = {
    {256, 1, 0, 0}, {128, 2, 0, 0}, {256, 2, 0, 0}, {128, 4, 0, 0}, {256, 4, 0, 0},
};

/* Bytes a microsecond, and microseconds, on an H100. */
static const double memory_rate = 3e6, sm_rate = 7e4, launch_time = 1, load_time = 0.9;

/* From when a team asks for a row until it has finished with it, if nothing else is running. */
static double row_time(const kiln_row_plan *plan) {
  double reduction = plan->split ? 0 : 0.1 + (plan->team > WARP ? 0.1 : 0) + (plan->cluster > 1 ? 0.7 : 0);
  double passes = plan->in_rounds && plan->row_outputs ? 2 : 1, rounds = plan->in_rounds ? (double)plan->rounds : 1;
  double bytes = (double)plan->threads * plan->pieces * plan->vector *
                 kiln_row_plan_bytes(plan, plan->row_inputs | plan->row_outputs);
  double waits = plan->stages > 1 ? 0 : load_time;
  if (plan->column_inputs && !plan->keeps_columns) waits += 0.3;
  return reduction + passes * rounds * (waits + 0.04 * plan->pieces + bytes / sm_rate);
}

double kiln_rows_estimate(const kiln_call *call, const void *config) {
  kiln_row_plan plan;
  kiln_row_plan_make(&plan, call, config);
  double bytes = kiln_call_bytes(call);
  if (plan.in_rounds && plan.row_outputs) bytes *= 1.4;
  if (plan.column_sums) bytes += 4.0 * (double)plan.blocks / plan.cluster * (double)plan.width;
  double streaming = bytes / memory_rate * (plan.loops ? 1.03 : 1);

  int64_t tasks = plan.loops ? kiln_ceil_div(plan.rows * plan.team, plan.threads) : plan.blocks;
  double turns =
      (double)kiln_ceil_div(tasks, kiln_max(kiln_min(plan.blocks, kiln_row_plan_resident(&plan, call->target)), 1));
  double waiting = turns * row_time(&plan) + (plan.stages > 1 ? load_time : 0);
  return launch_time + pow(pow(streaming, 4) + pow(waiting, 4), 0.25);
}
