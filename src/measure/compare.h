/* The one comparator: a bound on each element, and another on the error's norm. */
#ifndef KILN_MEASURE_COMPARE_H
#define KILN_MEASURE_COMPARE_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
  double atol, rtol; /* an element may be off by max(atol, rtol * |expected|) */
  double norm;       /* the most that the relative error may be */
  bool summed;       /* an element may be off by the sum of those two instead, as in torch.allclose */
} kiln_tolerance;

/* Over the finite values. */
typedef struct {
  double largest;
  double rms;
} kiln_magnitude;

typedef struct {
  bool passed;
  int64_t wrong;        /* elements out of bounds. NaN and infinity are right only where the same is expected. */
  int64_t worst;        /* the element furthest out relative to its bound; -1 when all are exact */
  double used;          /* that element's error, as a share of its bound */
  double relative;      /* |found - expected| / |expected|, in the 2-norm */
  double largest;       /* the largest absolute error */
  double largest_ratio; /* the largest error over |expected|, where that is not 0 */
} kiln_comparison;

kiln_magnitude kiln_magnitude_of(const double *values, int64_t count);

kiln_comparison kiln_compare(const double *found, const double *expected, int64_t count, kiln_tolerance tolerance);

#endif
