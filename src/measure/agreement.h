/* Comparing every element of two contenders' results. */
#ifndef KILN_MEASURE_AGREEMENT_H
#define KILN_MEASURE_AGREEMENT_H

#include "base/dtype.h"

/* Dense elements in the host's memory. */
typedef struct {
  const void *data;
  int dtype; /* KILN_NO_DTYPE for doubles */
} kiln_elements;

typedef struct {
  int64_t wrong;
  double largest, largest_ratio; /* as in kiln_comparison */
} kiln_agreement;

/* The bound is torch.allclose's, atol + rtol * |expected|, but integers must be equal. NaN is never right, since it
 * marks what was not written. */
KILN_PRIVATE kiln_agreement kiln_agreement_of(kiln_elements found, kiln_elements expected, int64_t count, double atol,
                                              double rtol);

#endif
