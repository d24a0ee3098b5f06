/* What the field tables of linear and mlp share. */
#ifndef KILN_LAYERS_LINEAR_TABLE_H
#define KILN_LAYERS_LINEAR_TABLE_H

#include "layers/linear/linear.h"
#include "ops/activation.h"
#include "ops/table.h"

enum { M = LINEAR_M, K, H, I, N, P };

#define TOKENS(width) .first = KILN_FIRST_MANY, .shape = {M, width}
#define WEIGHT(rows, columns) .shape = {rows, columns}, .fill = KILN_FILL_WEIGHT, .fill_by = (columns)
#define ANY_FLOAT .dtypes = KILN_FLOATS
#define ACTIVATION SCALAR(activation, CHOICE), .choices = kiln_activation_and_gate_names

/* Of one product for each token. */
static inline double kiln_product_flops(const kiln_call *call, int rows, int columns) {
  return 2 * (double)call->size[M] * (double)call->size[rows] * (double)call->size[columns];
}

#endif
