/* Picking operators by name. */
#ifndef KILN_CHECK_PATTERN_H
#define KILN_CHECK_PATTERN_H

#include "operator/family.h"

/* A pattern is words, parted by spaces or commas, which must all fit. A word is a family (`gemm_sm90`), an operation
 * (`gemm`), the rest of a family's name (`sm90`), or a knob's value (`tile_m=128`). NULL matches every operator. */
bool kiln_operator_matches(kiln_operator op, const char *pattern);

#endif
