/* The argument struct of quantize, in the terms of operations.h. */
#ifndef KILN_QUANTIZE_H
#define KILN_QUANTIZE_H

#include "kiln/operations.h"

/* The elements that share a scale, and so the shape of `scale`. Divisions round up. */
typedef enum kiln_granularity {
  KILN_PER_TENSOR = 0, /* [1, 1] */
  KILN_PER_ROW = 1,    /* [M, 1] */
  KILN_PER_1X128 = 2,  /* [M, K / 128] */
  KILN_PER_128X128 = 3 /* [M / 128, K / 128] */
} kiln_granularity;

/* out = x / scale, where a scale takes the largest magnitude that shares it to the largest number of out's dtype.
 * A scale is at least 2^-126. A NaN stays one and leaves its neighbours alone; an infinity makes their scale infinite.
 */
typedef struct kiln_quantize_args {
  kiln_header header;
  kiln_tensor x;       /* [M, K], float */
  kiln_tensor out;     /* [M, K], float8; E4M3 by default */
  kiln_tensor scale;   /* output: float32 */
  int32_t granularity; /* kiln_granularity */
  int32_t reserved;
} kiln_quantize_args;

#endif
