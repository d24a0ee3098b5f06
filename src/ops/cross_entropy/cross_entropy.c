#include "ops/cross_entropy/cross_entropy.h"

#include "ops/cross_entropy/table.h"

#include <math.h>

static const kiln_dimension dimensions[] = {
    [ROWS_M] = {"M", .example = 4096, .run_time = true},
    [ROWS_N] = {"V", .example = 32768},
};

const char *const kiln_reduction_names[] = {"mean", "sum", NULL};

/* clang-format off */
#define INPUTS {INPUT(x), FLOAT_ROWS}, {TARGETS}, {INPUT(weight), CLASS_WEIGHTS}
/* clang-format on */

#define ARGS kiln_cross_entropy_args
static const kiln_field fields[] = {
    INPUTS,
    {OUTPUT(losses), PER_ROW, ONLY(KILN_FLOAT32)},
    {OUTPUT(lse), .optional = true, PER_ROW, ONLY(KILN_FLOAT32)},
    {OUTPUT(loss), .optional = true, ONLY(KILN_FLOAT32)},
    {OUTPUT(total_weight), .optional = true, ONLY(KILN_FLOAT32)},
    LOSS_OPTIONS,
    {REDUCTION},
};

#undef ARGS
#define ARGS kiln_cross_entropy_backward_args
static const kiln_field backward_fields[] = {
    INPUTS,
    {INPUT(lse), PER_ROW, ONLY(KILN_FLOAT32), .fill = KILN_FILL_POSITIVE},
    {INPUT(grad_losses), PER_ROW, .dtypes = KILN_FLOATS},
    {INPUT(total_weight), .optional = true, ONLY(KILN_FLOAT32), .fill = KILN_FILL_POSITIVE},
    {OUTPUT(grad_x), FLOAT_ROWS, .like = AT(x), .may_be = {AT(x)}},
    LOSS_OPTIONS,
};

#undef ARGS
#define ARGS kiln_cross_entropy_fused_args
static const kiln_field fused_fields[] = {
    INPUTS,
    {INPUT(grad_losses), .optional = true, PER_ROW, .dtypes = KILN_FLOATS},
    {OUTPUT(grad_x), FLOAT_ROWS, .like = AT(x), .may_be = {AT(x)}},
    {OUTPUT(losses), .optional = true, PER_ROW, ONLY(KILN_FLOAT32)},
    LOSS_OPTIONS,
};

#undef ARGS
#define ARGS kiln_loss_total_args
static const kiln_field total_fields[] = {
    {INPUT(losses), PER_ROW, ONLY(KILN_FLOAT32), .fill = KILN_FILL_POSITIVE},
    {TARGETS},
    {INPUT(weight), CLASS_WEIGHTS},
    {OUTPUT(loss), .optional = true, ONLY(KILN_FLOAT32)},
    {OUTPUT(total_weight), .optional = true, ONLY(KILN_FLOAT32)},
    {IGNORE_INDEX},
    {REDUCTION},
};

static const char *const total_variants[] = {"loss=fp32", NULL};

kiln_status kiln_check_loss_options(const kiln_call *call, double label_smoothing, double z_loss, double softcap) {
  if (call->size[ROWS_N] == 0) return KILN_FAIL(KILN_INVALID, "V is 0; there must be a class");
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
  return kiln_check_loss_options(call, args->label_smoothing, args->z_loss, args->softcap);
}

static kiln_status check_backward(kiln_call *call) {
  const kiln_cross_entropy_backward_args *args = kiln_call_args(call);
  return kiln_check_loss_options(call, args->label_smoothing, args->z_loss, args->softcap);
}

static kiln_status check_fused(kiln_call *call) {
  const kiln_cross_entropy_fused_args *args = kiln_call_args(call);
  return kiln_check_loss_options(call, args->label_smoothing, args->z_loss, args->softcap);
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

const kiln_operation kiln_cross_entropy_fused_operation = {
    .id = KILN_OP_CROSS_ENTROPY_FUSED,
    .name = "cross_entropy_fused",
    .summary = "cross_entropy and its gradient, in one pass",
    TABLES(kiln_cross_entropy_fused_args, dimensions, fused_fields),
    .check = check_fused,
};

const kiln_operation kiln_loss_total_operation = {
    .id = KILN_OP_LOSS_TOTAL,
    .name = "loss_total",
    .summary = "the sum or the weighted mean of losses",
    TABLES(kiln_loss_total_args, dimensions, total_fields),
    .variants = total_variants,
};
