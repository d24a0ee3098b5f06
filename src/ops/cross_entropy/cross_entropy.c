#include "ops/cross_entropy/cross_entropy.h"

#include "ops/rows/table.h"

#include <math.h>

static const kiln_dimension dimensions[] = {
    [ROWS_M] = {"M", .example = 4096, .run_time = true},
    [ROWS_N] = {"V", .example = 32768},
};

static const char *const reductions[] = {"mean", "sum", NULL};

/* clang-format off */
#define INPUTS                                                                                        \
    {INPUT(x), FLOAT_ROWS},                                                                           \
    {INPUT(target), PER_ROW, .dtypes = KILN_INDICES, .fill = KILN_FILL_INDEX, .fill_by = ROWS_N},     \
    {INPUT(weight), .optional = true, FLOAT_PER_COLUMN, .fill = KILN_FILL_POSITIVE}
#define OPTIONS                                                                                       \
    {SCALAR(ignore_index, INTEGER), .initial = -100},                                                 \
    {SCALAR(label_smoothing, REAL)},                                                                  \
    {SCALAR(z_loss, REAL)},                                                                           \
    {SCALAR(softcap, REAL)}
/* clang-format on */

#define ARGS kiln_cross_entropy_args
static const kiln_field fields[] = {
    INPUTS,
    {OUTPUT(losses), PER_ROW, ONLY(KILN_FLOAT32)},
    {OUTPUT(lse), .optional = true, PER_ROW, ONLY(KILN_FLOAT32)},
    {OUTPUT(loss), .optional = true, ONLY(KILN_FLOAT32)},
    {OUTPUT(total_weight), .optional = true, ONLY(KILN_FLOAT32)},
    OPTIONS,
    {SCALAR(reduction, CHOICE), .choices = reductions},
};

#undef ARGS
#define ARGS kiln_cross_entropy_backward_args
static const kiln_field backward_fields[] = {
    INPUTS,
    {INPUT(lse), PER_ROW, ONLY(KILN_FLOAT32), .fill = KILN_FILL_POSITIVE},
    {INPUT(grad_losses), PER_ROW, .dtypes = KILN_FLOATS},
    {INPUT(total_weight), .optional = true, ONLY(KILN_FLOAT32), .fill = KILN_FILL_POSITIVE},
    {OUTPUT(grad_x), FLOAT_ROWS, .like = AT(x), .may_be = {AT(x)}},
    OPTIONS,
};

static kiln_status check_options(const kiln_call *call, double label_smoothing, double z_loss, double softcap) {
  if (call->size[ROWS_N] == 0) return KILN_FAIL(KILN_INVALID, "x's V is 0; there must be a class");
  if (!(label_smoothing >= 0 && label_smoothing <= 1))
    return KILN_FAIL(KILN_INVALID, "label_smoothing is %g; it must be from 0 to 1", label_smoothing);
  if (!(z_loss >= 0 && isfinite(z_loss)))
    return KILN_FAIL(KILN_INVALID, "z_loss is %g; it must be finite, and 0 or more", z_loss);
  if (!(softcap >= 0 && isfinite(softcap)))
    return KILN_FAIL(KILN_INVALID, "softcap is %g; it must be finite and positive, or 0 for none", softcap);
  return KILN_OK;
}

static kiln_status check(kiln_call *call) {
  const kiln_cross_entropy_args *args = kiln_call_args(call);
  return check_options(call, args->label_smoothing, args->z_loss, args->softcap);
}

static kiln_status check_backward(kiln_call *call) {
  const kiln_cross_entropy_backward_args *args = kiln_call_args(call);
  return check_options(call, args->label_smoothing, args->z_loss, args->softcap);
}

const kiln_operation kiln_cross_entropy_operation = {
    .id = KILN_OP_CROSS_ENTROPY,
    .name = "cross_entropy",
    .summary = "the cross entropy of logits and class indices",
    TABLES(kiln_cross_entropy_args, dimensions, fields),
    .check = check,
};

const kiln_operation kiln_cross_entropy_backward_operation = {
    .id = KILN_OP_CROSS_ENTROPY_BACKWARD,
    .name = "cross_entropy_backward",
    .summary = "the gradient of cross_entropy",
    TABLES(kiln_cross_entropy_backward_args, dimensions, backward_fields),
    .check = check_backward,
};
