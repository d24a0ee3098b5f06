#include "ops/activation/activation.h"

#include "ops/activation.h"
#include "ops/rows/table.h"

static const kiln_dimension dimensions[] = {
    [ROWS_M] = {"M", .example = 8192, .run_time = true},
    [ROWS_N] = {"N", .example = 14336},
};

#define ARGS kiln_activation_args
static const kiln_field fields[] = {
    {INPUT(x), FLOAT_ROWS},
    {INPUT(up), .optional = true, FLOAT_ROWS},
    {OUTPUT(out), FLOAT_ROWS, .like = AT(x), .may_be = {AT(x), AT(up)}},
    {SCALAR(activation, CHOICE), .choices = kiln_activation_and_gate_names},
};

#undef ARGS
#define ARGS kiln_activation_backward_args
static const kiln_field backward_fields[] = {
    {INPUT(x), FLOAT_ROWS},
    {INPUT(up), .optional = true, FLOAT_ROWS},
    {INPUT(grad_out), FLOAT_ROWS},
    {OUTPUT(grad_x), FLOAT_ROWS, .like = AT(x), .may_be = {AT(x), AT(grad_out)}},
    {OUTPUT(grad_up), .optional = true, FLOAT_ROWS, .like = AT(x), .may_be = {AT(up)}},
    {SCALAR(activation, CHOICE), .choices = kiln_activation_and_gate_names},
};

static kiln_status check_gate(int32_t activation, const kiln_tensor *up) {
  if (kiln_activation_gated((kiln_activation)activation) && !kiln_tensor_present(up))
    return KILN_FAIL(KILN_INVALID, "%s is gated, so up is required", kiln_activation_and_gate_names[activation]);
  return KILN_OK;
}

static kiln_status check(kiln_call *call) {
  const kiln_activation_args *args = kiln_call_args(call);
  return check_gate(args->activation, &args->up);
}

static kiln_status check_backward(kiln_call *call) {
  const kiln_activation_backward_args *args = kiln_call_args(call);
  return check_gate(args->activation, &args->up);
}

const kiln_operation kiln_activation_operation = {
    .id = KILN_OP_ACTIVATION,
    .name = "activation",
    .summary = "activation(x) * up",
    TABLES(kiln_activation_args, dimensions, fields),
    .check = check,
};

const kiln_operation kiln_activation_backward_operation = {
    .id = KILN_OP_ACTIVATION_BACKWARD,
    .name = "activation_backward",
    .summary = "the gradients of activation",
    TABLES(kiln_activation_backward_args, dimensions, backward_fields),
    .check = check_backward,
};
