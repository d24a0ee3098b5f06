/* How far a correct operator's output may be from the reference, on a sample's inputs.
 *
 * With u the unit roundoff of a dtype, an output has two kinds of error:
 *
 *     rounding = u(output) + u(the reference's output)               relative to each element
 *     noise    = (16 + n / 4) u(float32) + the u of each operand that the operator may round, once for each product
 *                                                                    relative to the output as a whole
 *
 * n is the length of a matrix product's sums; the term is linear because tensor cores truncate. Only a tuned operator
 * may round: float32 operands as far as the call's precision allows, and a product that feeds another to their dtype.
 * An element may be off by max(3 noise * the largest magnitude, 1.5 rounding * its own), and the whole by
 * rounding + 3 noise in the 2-norm. Integers and float8 must be exact. A stepwise operation has, in every tier, half a
 * u of the dtype that it keeps between its steps. */
#ifndef KILN_MEASURE_TOLERANCE_H
#define KILN_MEASURE_TOLERANCE_H

#include "measure/compare.h"
#include "operator/family.h"

/* A tolerance in the call's own options takes the place of the rule. */
kiln_tolerance kiln_tolerance_for(const kiln_call *call, kiln_tier tier, const kiln_field *output,
                                  kiln_dtype reference_dtype, kiln_magnitude reference);

#endif
