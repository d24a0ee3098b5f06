/* Summing up repeated measurements. */
#ifndef KILN_MEASURE_STATISTICS_H
#define KILN_MEASURE_STATISTICS_H

#include "base/status.h"

typedef struct {
  int count;
  double median;
  double spread; /* the interquartile range, as a share of the median */
} kiln_summary;

/* Sorts `values`, of which there must be at least one. */
kiln_summary kiln_summarize(double *values, int count);

/* Quantiles are samples here, not interpolated, as in kernels-bench's files. */
typedef struct {
  double median, mean, deviation, least, most, p10, p90, interquartile;
} kiln_distribution;

/* Sorts `values`, of which there must be at least one. */
kiln_distribution kiln_distribution_of(double *values, int count);

/* Positive times, in the order that they were taken. */
typedef struct {
  const double *values;
  int count;
} kiln_series;

/* One series' time over another's, and the 99% confidence interval of that. */
typedef struct {
  double ratio, low, high;
} kiln_contrast;

/* Each is cut into up to ten runs of samples, whose medians are compared pair by pair. So what two interleaved series
 * suffered together cancels, and neighbouring samples need not be independent. The interval also allows for
 * `bias`, a time by which all of a series may be off. */
kiln_status kiln_contrast_of(kiln_series series, kiln_series baseline, double bias, kiln_contrast *contrast);

/* -1 for faster or 1 for slower when the whole interval is beyond `share` of the baseline, and otherwise 0. */
int kiln_contrast_sign(kiln_contrast contrast, double share);

#endif
