#include "measure/compare.h"

#include <math.h>

static double larger(double a, double b) { return a > b ? a : b; }

kiln_magnitude kiln_magnitude_of(const double *values, int64_t count) {
  double largest = 0, squares = 0;
  int64_t finite = 0;
  for (int64_t i = 0; i < count; i++) {
    if (!isfinite(values[i])) continue;
    largest = larger(largest, fabs(values[i]));
    squares += values[i] * values[i];
    finite++;
  }
  return (kiln_magnitude){.largest = largest, .rms = finite ? sqrt(squares / (double)finite) : 0};
}

static double error_of(double found, double expected) {
  if (isfinite(found) && isfinite(expected)) return fabs(found - expected);
  return found == expected || (isnan(found) && isnan(expected)) ? 0 : INFINITY;
}

kiln_comparison kiln_compare(const double *found, const double *expected, int64_t count, kiln_tolerance tolerance) {
  kiln_comparison result = {.worst = -1};
  double error_squares = 0, expected_squares = 0;
  for (int64_t i = 0; i < count; i++) {
    double size = isfinite(expected[i]) ? fabs(expected[i]) : 0;
    double error = error_of(found[i], expected[i]);
    expected_squares += size * size;
    if (error == 0) continue;
    error_squares += error * error;
    result.largest = larger(result.largest, error);
    if (size > 0) result.largest_ratio = larger(result.largest_ratio, error / size);
    double share = tolerance.rtol * size;
    double bound = tolerance.summed ? tolerance.atol + share : larger(tolerance.atol, share);
    double ratio = isinf(error) ? INFINITY : error / bound;
    result.wrong += ratio > 1;
    if (result.worst < 0 || ratio > result.used) result.worst = i, result.used = ratio;
  }
  result.relative = error_squares == 0 ? 0 : sqrt(error_squares / expected_squares);
  result.passed = result.wrong == 0 && result.relative <= tolerance.norm;
  return result;
}
