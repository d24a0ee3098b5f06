#include "measure/statistics.h"

#include <stdlib.h>

static int ascending(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

/* Interpolates between the two nearest values. */
static double quantile(const double *sorted, int count, double share) {
  double position = share * (count - 1);
  int below = (int)position;
  return below + 1 < count ? sorted[below] + (position - below) * (sorted[below + 1] - sorted[below]) : sorted[below];
}

kiln_summary kiln_summarize(double *values, int count) {
  qsort(values, count, sizeof *values, ascending);
  double median = quantile(values, count, 0.5);
  double range = quantile(values, count, 0.75) - quantile(values, count, 0.25);
  return (kiln_summary){.count = count, .median = median, .spread = median > 0 ? range / median : 0};
}
