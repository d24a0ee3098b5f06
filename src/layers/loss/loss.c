#include "layers/loss/loss.h"

#include "ops/cross_entropy/table.h"

enum { M = LOSS_M, V = LOSS_V, K = LOSS_K };

static const kiln_dimension dimensions[] = {
    [M] = {"M", .example = 16384, .run_time = true},
    [V] = {"V", .example = 32768},
    [K] = {"K", .example = 2048},
};

/* The first target is the last class, which no made-up call ignores unless there are few: a mean over no rows is NaN.
 */
static double make_target(const int64_t *size, int64_t index, kiln_random *random) {
  return (double)(index ? kiln_random_below(random, size[V]) : size[V] - 1);
}

#define AS_X .first = KILN_FIRST_MANY, .shape = {M, K}, .dtypes = KILN_FLOATS
#define AS_WEIGHT .shape = {V, K}, .dtypes = KILN_FLOATS

/* clang-format off */
#define INPUTS                                                                                  \
    {INPUT(x), AS_X},                                                                           \
    {INPUT(weight), .shape = {V, K}, .like = AT(x), .fill = KILN_FILL_WEIGHT, .fill_by = K},    \
    {INPUT(bias), .optional = true, FLOAT_PER_COLUMN},                                          \
    {TARGETS, .make = make_target},                                                                                \
    {INPUT(class_weight), CLASS_WEIGHTS}
/* clang-format on */

#define ARGS kiln_linear_cross_entropy_args
static const kiln_field fields[] = {
    INPUTS,
    {OUTPUT(losses), .optional = true, PER_ROW, ONLY(KILN_FLOAT32)},
    {OUTPUT(loss), .optional = true, ONLY(KILN_FLOAT32)},
    {OUTPUT(total_weight), .optional = true, ONLY(KILN_FLOAT32)},
    {OUTPUT(sum_grad_x), .optional = true, AS_X},
    {OUTPUT(sum_grad_weight), .optional = true, AS_WEIGHT},
    {OUTPUT(sum_grad_bias), .optional = true, FLOAT_PER_COLUMN},
    LOSS_OPTIONS,
    {SCALAR(chunk_size, INTEGER)},
    {REDUCTION},
};

#undef ARGS
#define ARGS kiln_linear_cross_entropy_backward_args
static const kiln_field backward_fields[] = {
    INPUTS,
    {INPUT(grad_losses), PER_ROW, .dtypes = KILN_FLOATS},
    {OUTPUT(grad_x), .optional = true, AS_X, .like = AT(x)},
    {OUTPUT(grad_weight), .optional = true, AS_WEIGHT, .like = AT(x)},
    {OUTPUT(grad_bias), .optional = true, FLOAT_PER_COLUMN, .like = AT(x)},
    LOSS_OPTIONS,
    {SCALAR(chunk_size, INTEGER)},
};

static kiln_status check_chunk_size(int64_t size) {
  if (size >= 0) return KILN_OK;
  return KILN_FAIL(KILN_INVALID, "chunk_size is %lld; it must be positive, or 0 for the default", (long long)size);
}

static kiln_status check(kiln_call *call) {
  const kiln_linear_cross_entropy_args *args = kiln_call_args(call);
  KILN_TRY(check_chunk_size(args->chunk_size));
  return kiln_check_loss_options(call, args->label_smoothing, args->z_loss, args->softcap);
}

static kiln_status check_backward(kiln_call *call) {
  const kiln_linear_cross_entropy_backward_args *args = kiln_call_args(call);
  KILN_TRY(check_chunk_size(args->chunk_size));
  return kiln_check_loss_options(call, args->label_smoothing, args->z_loss, args->softcap);
}

static double flops_with(const kiln_call *call, const kiln_tensor *grad_x, const kiln_tensor *grad_weight) {
  int products = 1 + kiln_tensor_present(grad_x) + kiln_tensor_present(grad_weight);
  return 2.0 * products * (double)call->size[M] * (double)call->size[V] * (double)call->size[K];
}

static double flops(const kiln_call *call) {
  const kiln_linear_cross_entropy_args *args = kiln_call_args(call);
  return flops_with(call, &args->sum_grad_x, &args->sum_grad_weight);
}

static double backward_flops(const kiln_call *call) {
  const kiln_linear_cross_entropy_backward_args *args = kiln_call_args(call);
  return flops_with(call, &args->grad_x, &args->grad_weight);
}

static const char *const variants[] = {"loss=fp32 sum_grad_x=fp32 sum_grad_weight=fp32", "losses=fp32", NULL};
static const char *const backward_variants[] = {"grad_x=dense grad_weight=dense", "grad_bias=dense", NULL};

const kiln_operation kiln_linear_cross_entropy_operation = {
    .id = KILN_OP_LINEAR_CROSS_ENTROPY,
    .name = "linear_cross_entropy",
    .summary = "the cross entropy of x @ weight' + bias, by chunks of rows",
    TABLES(kiln_linear_cross_entropy_args, dimensions, fields),
    .variants = variants,
    .check = check,
    .products = 2,
    .stepwise = true,
    .flops = flops,
};

const kiln_operation kiln_linear_cross_entropy_backward_operation = {
    .id = KILN_OP_LINEAR_CROSS_ENTROPY_BACKWARD,
    .name = "linear_cross_entropy_backward",
    .summary = "the gradients of linear_cross_entropy's unreduced losses",
    TABLES(kiln_linear_cross_entropy_backward_args, dimensions, backward_fields),
    .variants = backward_variants,
    .check = check_backward,
    .products = 2,
    .stepwise = true,
    .flops = backward_flops,
};
