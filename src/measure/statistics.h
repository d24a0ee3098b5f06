/* Summing up repeated measurements. */
#ifndef KILN_MEASURE_STATISTICS_H
#define KILN_MEASURE_STATISTICS_H

typedef struct {
  int count;
  double median;
  double spread; /* the interquartile range, as a share of the median */
} kiln_summary;

/* Sorts `values`, of which there must be at least one. */
kiln_summary kiln_summarize(double *values, int count);

#endif
