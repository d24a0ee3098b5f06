#include "measure/statistics.h"

#include "base/integer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { RUNS = 10 };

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

static double mean_of(const double *values, int count) {
  double sum = 0;
  for (int i = 0; i < count; i++) sum += values[i];
  return sum / count;
}

static double deviation_of(const double *values, int count) {
  double mean = mean_of(values, count), squares = 0;
  for (int i = 0; i < count; i++) squares += (values[i] - mean) * (values[i] - mean);
  return count > 1 ? sqrt(squares / (count - 1)) : 0;
}

kiln_distribution kiln_distribution_of(double *values, int count) {
  double median = kiln_summarize(values, count).median, last = count - 1;
  return (kiln_distribution){.median = median,
                             .mean = mean_of(values, count),
                             .deviation = deviation_of(values, count),
                             .least = values[0],
                             .most = values[count - 1],
                             .p10 = values[(int)(0.1 * last)],
                             .p90 = values[(int)(0.9 * last)],
                             .interquartile = values[(int)(0.75 * last)] - values[(int)(0.25 * last)]};
}

static double median_of_run(kiln_series series, int64_t run, int runs, double *scratch) {
  int64_t first = run * series.count / runs, end = (run + 1) * series.count / runs;
  memcpy(scratch, series.values + first, (end - first) * sizeof *scratch);
  return kiln_summarize(scratch, (int)(end - first)).median;
}

kiln_status kiln_contrast_of(kiln_series series, kiln_series baseline, double bias, kiln_contrast *contrast) {
  /* Student's t at 99%, by degrees of freedom. */
  static const double t[RUNS] = {0, 63.657, 9.925, 5.841, 4.604, 4.032, 3.707, 3.499, 3.355, 3.250};
  int runs = (int)kiln_min(RUNS, kiln_min(series.count, baseline.count));
  double logarithms[RUNS], *scratch = malloc(kiln_max(series.count, baseline.count) * sizeof *scratch);
  if (!scratch) return KILN_NO_MEMORY();
  for (int run = 0; run < runs; run++) {
    double time = median_of_run(series, run, runs, scratch);
    logarithms[run] = log(time / median_of_run(baseline, run, runs, scratch));
  }
  double bias_share = bias / median_of_run(baseline, 0, 1, scratch);
  free(scratch);
  double middle = mean_of(logarithms, runs);
  double reach = runs > 1 ? t[runs - 1] * deviation_of(logarithms, runs) / sqrt(runs) : INFINITY;
  reach += log1p(bias_share);
  *contrast = (kiln_contrast){exp(middle), exp(middle - reach), exp(middle + reach)};
  return KILN_OK;
}

int kiln_contrast_sign(kiln_contrast contrast, double share) {
  return (contrast.low > 1 + share) - (contrast.high < 1 - share);
}
