#include "ops/norm/norm.h"

#include "ops/rows/table.h"

static const kiln_dimension dimensions[] = {
    [ROWS_M] = {"M", .example = 32768, .run_time = true},
    [ROWS_N] = {"N", .example = 4096},
};

/* clang-format off */
#define ARGS kiln_norm_args
#define FORWARD_TENSORS                                                                       \
    {INPUT(x), FLOAT_ROWS},                                                                   \
    {INPUT(weight), .optional = true, FLOAT_PER_COLUMN},                                      \
    {INPUT(bias), .optional = true, FLOAT_PER_COLUMN},                                        \
    {INPUT(residual), .optional = true, FLOAT_ROWS},                                          \
    {INPUT(mask), .optional = true, PER_ROW, ONLY(KILN_BOOL), .fill = KILN_FILL_MASK},        \
    {OUTPUT(out), FLOAT_ROWS, .like = AT(x), .may_be = {AT(x)}},                              \
    {OUTPUT(sum), .optional = true, FLOAT_ROWS, .like = AT(x), .may_be = {AT(residual)}},     \
    {OUTPUT(copy), .optional = true, FLOAT_ROWS, .like = AT(x)},                              \
    {OUTPUT(rstd), .optional = true, PER_ROW, ONLY(KILN_FLOAT32)}
/* clang-format on */

static const kiln_field layernorm_fields[] = {
    FORWARD_TENSORS,
    {OUTPUT(mean), .optional = true, PER_ROW, ONLY(KILN_FLOAT32)},
    {SCALAR(eps, REAL), .initial = 1e-5},
    {SCALAR(weight_offset, REAL)},
};

static const kiln_field rmsnorm_fields[] = {
    FORWARD_TENSORS,
    {SCALAR(eps, REAL), .initial = 1e-6},
    {SCALAR(weight_offset, REAL)},
};

/* clang-format off */
#undef ARGS
#define ARGS kiln_norm_backward_args
#define BACKWARD_TENSORS                                                                      \
    {INPUT(x), FLOAT_ROWS},                                                                   \
    {INPUT(weight), .optional = true, FLOAT_PER_COLUMN},                                      \
    {INPUT(grad_out), FLOAT_ROWS},                                                            \
    {INPUT(grad_sum), .optional = true, FLOAT_ROWS},                                          \
    {OUTPUT(grad_x), FLOAT_ROWS, .like = AT(x), .may_be = {AT(grad_out)}},                    \
    {OUTPUT(grad_residual), .optional = true, FLOAT_ROWS, .like = AT(x)},                     \
    {OUTPUT(grad_weight), .optional = true, FLOAT_PER_COLUMN, .like = AT(x)},                 \
    {OUTPUT(grad_bias), .optional = true, FLOAT_PER_COLUMN, .like = AT(x)},                   \
    {INPUT(rstd), PER_ROW, ONLY(KILN_FLOAT32)}
/* clang-format on */

static const kiln_field layernorm_backward_fields[] = {
    BACKWARD_TENSORS,
    {INPUT(mean), PER_ROW, ONLY(KILN_FLOAT32)},
    {SCALAR(weight_offset, REAL)},
};

static const kiln_field rmsnorm_backward_fields[] = {BACKWARD_TENSORS, {SCALAR(weight_offset, REAL)}};

static kiln_status check(kiln_call *call) {
  kiln_norm_args *args = (kiln_norm_args *)&call->args;
  if (!kiln_norm_centres(call)) args->mean = (kiln_tensor){0};
  return args->eps >= 0 ? KILN_OK : KILN_FAIL(KILN_INVALID, "eps is %g; it must be 0 or more", args->eps);
}

static kiln_status drop_mean(kiln_call *call) {
  ((kiln_norm_backward_args *)&call->args)->mean = (kiln_tensor){0};
  return KILN_OK;
}

const kiln_operation kiln_layernorm_operation = {
    .id = KILN_OP_LAYERNORM,
    .name = "layernorm",
    .summary = "LayerNorm of x + residual",
    TABLES(kiln_norm_args, dimensions, layernorm_fields),
    .check = check,
};

const kiln_operation kiln_rmsnorm_operation = {
    .id = KILN_OP_RMSNORM,
    .name = "rmsnorm",
    .summary = "RMSNorm of x + residual",
    TABLES(kiln_norm_args, dimensions, rmsnorm_fields),
    .check = check,
};

const kiln_operation kiln_layernorm_backward_operation = {
    .id = KILN_OP_LAYERNORM_BACKWARD,
    .name = "layernorm_backward",
    .summary = "the gradients of layernorm",
    TABLES(kiln_norm_backward_args, dimensions, layernorm_backward_fields),
};

const kiln_operation kiln_rmsnorm_backward_operation = {
    .id = KILN_OP_RMSNORM_BACKWARD,
    .name = "rmsnorm_backward",
    .summary = "the gradients of rmsnorm",
    TABLES(kiln_norm_backward_args, dimensions, rmsnorm_backward_fields),
    .check = drop_mean,
};
