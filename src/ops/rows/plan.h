/* How a call along rows is spread over a GPU. The terms are those of walk.cuh. */
#ifndef KILN_OPS_ROWS_PLAN_H
#define KILN_OPS_ROWS_PLAN_H

#include "ops/rows/params.cuh"
#include "ops/rows/rows.h"

/* A team is the fewest threads that need no more than `pieces` each. It has up to `threads` in a block and up to
 * `cluster` blocks; a cluster of 0 is for operations with nothing to reduce, whose rows are split. With 2 `stages` or
 * more, blocks stay on their SMs and loop over rows. */
typedef struct {
  int threads, pieces, stages, cluster;
} kiln_row_knobs;

typedef struct {
  const kiln_tensor *tensors[MAX_OPERANDS]; /* NULL where there is no operand */
  int dtypes, sum_dtypes;
  int row_inputs, row_outputs, column_inputs, column_sums, per_row, row_values, scattered, shifted, uneven;

  int64_t rows, width, rounds;
  int vector, pieces, team, stages;
  bool fills, edges, drifts, split, in_rounds, loops, keeps_columns, precise;

  int threads, cluster, shared_bytes, registers, blocks_per_sm;
  int64_t blocks;
} kiln_row_plan;

/* With NULL knobs, it plans for the general tier. Gives the reason why the knobs do not suit the call, or NULL. */
const char *kiln_row_plan_make(kiln_row_plan *plan, const kiln_call *call, const kiln_row_knobs *knobs);

/* The bytes that one column has in a set of operands. */
int kiln_row_plan_bytes(const kiln_row_plan *plan, int operands);

/* Whether the column sums take a second kernel. */
static inline bool kiln_row_plan_sums_apart(const kiln_row_plan *plan) {
  return plan->column_sums && (plan->in_rounds || plan->blocks > plan->cluster);
}

/* How many blocks of a plan the GPU runs at once. */
int64_t kiln_row_plan_resident(const kiln_row_plan *plan, const kiln_call *call);

#endif
