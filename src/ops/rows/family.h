/* The GPU families of an operation along rows. Both tiers run one kernel, written on walk.cuh, under different plans.
 */
#ifndef KILN_OPS_ROWS_FAMILY_H
#define KILN_OPS_ROWS_FAMILY_H

#include "ops/rows/plan.h"

/* Launches `kernel`, of which the caller gives the file, the entry and at most one define. `rows` is the last member
 * of `params`, and is filled in here. Outputs with the shape [N] get their sums from a second kernel. */
kiln_status kiln_rows_launch(kiln_job *job, const kiln_call *call, const void *config, kiln_kernel_spec kernel,
                             const void *params, row_params *rows);

const char *kiln_rows_declines(const kiln_call *call, const void *config);
double kiln_rows_estimate(const kiln_call *call, const void *config);
int64_t kiln_rows_tile(const void *config, int dimension);

/* Configurations for operations that hold a row through a reduction, that also sum down the columns, that only reduce,
 * and that reduce nothing. */
extern const kiln_row_knobs kiln_rows_holding[9], kiln_rows_summing[8], kiln_rows_reducing[5], kiln_rows_mapping[3];

/* Defines kiln_OP_general and kiln_OP_vector. */
#define KILN_ROW_FAMILIES(op, knob_table, function)                                                               \
  const kiln_family kiln_##op##_general = {                                                                       \
      .name = #op "_general", .operation = &kiln_##op##_operation, .tier = KILN_TIER_GENERAL, .run = (function)}; \
  const kiln_family kiln_##op##_vector = {.name = #op "_vector",                                                  \
                                          .operation = &kiln_##op##_operation,                                    \
                                          .tier = KILN_TIER_TUNED,                                                \
                                          .knobs = {"threads", "pieces", "stages", "cluster"},                    \
                                          .configs = (knob_table),                                                \
                                          .config_count = sizeof(knob_table) / sizeof(kiln_row_knobs),            \
                                          .declines = kiln_rows_declines,                                         \
                                          .estimate = kiln_rows_estimate,                                         \
                                          .tile = kiln_rows_tile,                                                 \
                                          .run = (function)}

#endif
