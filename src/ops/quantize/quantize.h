/* The operation of kiln_quantize_args, and its families. All of them round alike, so they give the same bits. */
#ifndef KILN_OPS_QUANTIZE_QUANTIZE_H
#define KILN_OPS_QUANTIZE_QUANTIZE_H

#include "kiln/quantize.h"
#include "operator/job.h"

enum { QUANTIZE_M = 1, QUANTIZE_K, QUANTIZE_SCALE_ROWS, QUANTIZE_SCALE_COLUMNS };
enum { QUANTIZE_BLOCK = 128 };

extern const kiln_operation kiln_quantize_operation;
extern const kiln_family kiln_quantize_cpu, kiln_quantize_general, kiln_quantize_vector;

/* The elements that share a scale, unless an edge cuts them short. */
typedef struct {
  int64_t rows, columns;
} kiln_region;
kiln_region kiln_quantize_region(const kiln_call *call);

#endif
