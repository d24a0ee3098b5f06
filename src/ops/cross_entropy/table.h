/* What the field tables of the losses share. */
#ifndef KILN_OPS_CROSS_ENTROPY_TABLE_H
#define KILN_OPS_CROSS_ENTROPY_TABLE_H

#include "ops/rows/table.h"

extern const char *const kiln_reduction_names[];

#define TARGETS INPUT(target), PER_ROW, .dtypes = KILN_INDICES, .fill = KILN_FILL_INDEX, .fill_by = ROWS_N
#define CLASS_WEIGHTS .optional = true, FLOAT_PER_COLUMN, .fill = KILN_FILL_POSITIVE
#define IGNORE_INDEX SCALAR(ignore_index, INTEGER), .initial = -100
#define REDUCTION SCALAR(reduction, CHOICE), .choices = kiln_reduction_names

/* clang-format off */
#define LOSS_OPTIONS {IGNORE_INDEX}, {SCALAR(label_smoothing, REAL)}, {SCALAR(z_loss, REAL)}, {SCALAR(softcap, REAL)}
/* clang-format on */

/* The classes are the call's dimension ROWS_N. */
kiln_status kiln_check_loss_options(const kiln_call *call, double label_smoothing, double z_loss, double softcap);

#endif
