#include "ops/rows/family.h"

#include "base/integer.h"
#include "ops/layout.h"

#include <string.h>

enum { SUM_THREADS = 256, SUM_BLOCKS_PER_SM = 4 };

const char *kiln_rows_declines(const kiln_call *call, const void *config) {
  kiln_row_plan plan;
  return kiln_row_plan_make(&plan, call, config);
}

/* In float32. In half precision a block takes twice as much. */
int64_t kiln_rows_tile(const void *config, int dimension) {
  const kiln_row_knobs *k = config;
  return dimension == ROWS_N ? 4LL * k->threads * k->pieces : 0;
}

static void describe_operands(const kiln_row_plan *plan, row_params *rows) {
  rows->rows = plan->rows, rows->width = plan->width;
  rows->rounds = (int)plan->rounds;
  rows->inverse_width = (float)(1 / (double)plan->width);
  for (int i = 0; i < MAX_OPERANDS; i++) {
    const kiln_tensor *tensor = plan->tensors[i];
    if (!tensor) continue;
    int leading = plan->per_row >> i & 1 ? tensor->rank : tensor->rank - 1;
    int64_t pitch = 0;
    if (!kiln_tensor_pitch(tensor, leading, &pitch)) rows->starts[i] = kiln_strided(tensor, leading);
    rows->operands[i] = (row_operand){tensor->data, pitch, kiln_tensor_step(tensor)};
  }
}

static void specialise(const kiln_row_plan *plan, bool counted, kiln_kernel_spec *kernel) {
  const kiln_define defines[] = {{"DTYPES", plan->dtypes},
                                 {"ROW_INPUTS", plan->row_inputs},
                                 {"ROW_VALUES", plan->row_values},
                                 {"COLUMN_INPUTS", plan->column_inputs},
                                 {"COLUMN_SUMS", plan->column_sums},
                                 {"SUM_DTYPES", plan->sum_dtypes},
                                 {"SCATTERED", plan->scattered},
                                 {"SHIFTED", plan->shifted},
                                 {"UNEVEN", plan->uneven},
                                 {"VECTOR", plan->vector},
                                 {"PIECES", plan->pieces},
                                 {"TEAM", plan->team},
                                 {"STAGES", plan->stages},
                                 {"FILLS", plan->fills},
                                 {"EDGES", plan->edges},
                                 {"DRIFTS", plan->drifts},
                                 {"SPLIT", plan->split},
                                 {"ROUNDS", plan->in_rounds},
                                 {"LOOPS", plan->loops},
                                 {"KEEPS_COLUMNS", plan->keeps_columns},
                                 {"PRECISE", plan->precise},
                                 {"COUNTED", counted},
                                 kernel->defines[0]};
  _Static_assert(sizeof defines <= sizeof kernel->defines, "room for the defines");
  memcpy(kernel->defines, defines, sizeof defines);
  kernel->threads = plan->threads, kernel->cluster = plan->cluster;
  kernel->blocks_per_sm = plan->blocks_per_sm, kernel->shared_bytes = plan->shared_bytes;
  kernel->starts_early = true;
}

static kiln_status launch_column_sums(kiln_job *job, const kiln_target *target, const kiln_row_plan *plan,
                                      const row_params *rows) {
  column_sums_params sums = {.width = plan->width, .count = (int)(plan->blocks / plan->cluster)};
  int outputs = 0;
  for (int i = 0; plan->column_sums >> i; i++) {
    if (!(plan->column_sums >> i & 1)) continue;
    sums.partials[outputs] = rows->operands[i];
    sums.outputs[outputs] = rows->sums[outputs];
    outputs++;
  }
  /* Narrow strips finish soonest, as long as their blocks all run at once. */
  int64_t columns_at_once = (int64_t)target->sm_count * SUM_BLOCKS_PER_SM * SUM_THREADS * FOLD_VECTOR;
  int64_t groups = MOST_GROUPS;
  while (groups > 1 && groups * outputs * plan->width > columns_at_once && groups / 2 * SUM_BATCH >= sums.count)
    groups /= 2;
  sums.lane_bits = __builtin_ctzll(SUM_THREADS / groups);
  sums.strips = (int)kiln_ceil_div(plan->width, FOLD_VECTOR << sums.lane_bits);
  kiln_kernel_spec kernel = {.file = "ops/rows/column_sums.cu",
                             .entry = "column_sums",
                             .threads = SUM_THREADS,
                             .blocks_per_sm = SUM_BLOCKS_PER_SM,
                             .shared_bytes = SUM_THREADS * FOLD_VECTOR * (int)sizeof(float),
                             .starts_early = true,
                             .defines = {{"FIRST_DTYPE", plan->sum_dtypes % (1 << DTYPE_BITS)},
                                         {"SECOND_DTYPE", plan->sum_dtypes >> DTYPE_BITS}}};
  return kiln_job_launch(job, &kernel, kiln_row_plan_sums_apart(plan) ? (int64_t)outputs * sums.strips : 0, &sums);
}

kiln_status kiln_rows_launch(kiln_job *job, const kiln_call *call, const void *config, kiln_kernel_spec kernel,
                             const void *params, row_params *rows) {
  kiln_row_plan plan;
  kiln_row_plan_make(&plan, call, config);
  describe_operands(&plan, rows);
  rows->count = call->packing.count;
  specialise(&plan, kiln_call_packed(call), &kernel);
  for (int i = 0, which = 0; plan.column_sums >> i; i++) {
    if (!(plan.column_sums >> i & 1)) continue;
    int64_t shape[] = {plan.blocks / plan.cluster, kiln_round_up(plan.width, WARP)};
    rows->sums[which++] = rows->operands[i];
    rows->operands[i] = (row_operand){kiln_job_scratch(job, KILN_FLOAT32, 2, shape).data, shape[1], 1};
  }
  KILN_TRY(kiln_job_launch(job, &kernel, plan.blocks, params));
  return plan.column_sums ? launch_column_sums(job, call->target, &plan, rows) : KILN_OK;
}
