/* Comparing two runs of a benchmark. */
#ifndef KILN_MEASURE_REGRESSION_H
#define KILN_MEASURE_REGRESSION_H

#include "measure/results.h"

/* Both are shares of the old time. */
typedef struct {
  double threshold; /* the slowdown that is tolerated */
  double drift;     /* how far the same kernel may differ between runs, which their samples cannot show */
} kiln_allowance;

/* Adds a line for each of the old cases, and counts those that are slower, missing, failed or wrong in the new run. It
 * refuses runs on different models of device, or with the cache in different states. */
kiln_status kiln_regression_find(const kiln_results *old, const kiln_results *next, kiln_allowance allowance,
                                 kiln_text *text, int *regressions);

#endif
