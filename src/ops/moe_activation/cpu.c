#include "ops/activation.h"
#include "ops/moe_activation/activation.h"

#include <math.h>

static double get(const kiln_tensor *matrix, int64_t row, int64_t column) {
  return kiln_tensor_get(matrix, row * matrix->strides[0] + column * matrix->strides[1]);
}

/* Does nothing for an absent one. */
static void set(const kiln_tensor *matrix, int64_t row, int64_t column, double value) {
  if (kiln_tensor_present(matrix))
    kiln_tensor_set(matrix, row * matrix->strides[0] + column * matrix->strides[1], value);
}

static void activate_row(const kiln_moe_activation_backward_args *args, int64_t row, int64_t width, bool in_a_group) {
  kiln_activation activation = (kiln_activation)args->activation;
  bool backward = kiln_tensor_present(&args->grad_out), gated = kiln_activation_gated(activation);
  bool interleaved = args->gate_up_layout == KILN_INTERLEAVED;
  kiln_halves from = kiln_halves_of(args->pre, activation, interleaved);
  kiln_halves to = kiln_halves_of(args->grad_pre, activation, interleaved || !backward);
  const kiln_tensor *weights = &args->router_weights, *sums = &args->grad_router_weights;
  double weight = kiln_tensor_present(weights) && in_a_group ? kiln_tensor_get(weights, row * weights->strides[0]) : 1,
         sum = 0;
  for (int64_t i = 0; i < width; i++) {
    double gate = in_a_group ? get(&from.gate, row, i) : 0, up = in_a_group && gated ? get(&from.up, row, i) : 1;
    double grad = in_a_group && backward ? get(&args->grad_out, row, i) : 0, open = kiln_activate(activation, gate);
    sum += open * up * grad;
    set(&args->weighted_postact, row, i, weight * open * up);
    set(&to.gate, row, i, backward ? weight * grad * up * kiln_activation_slope(activation, gate) : gate);
    set(&to.up, row, i, backward ? weight * grad * open : up);
  }
  if (kiln_tensor_present(sums)) kiln_tensor_set(sums, row * sums->strides[0], sum);
}

static kiln_status run(kiln_job *job, const kiln_call *call, const void *config) {
  (void)job, (void)config;
  kiln_moe_activation_backward_args args = kiln_moe_activation_terms(call);
  const kiln_tensor *offsets = &args.expert_offsets;
  double first = 0, end = kiln_tensor_present(offsets) ? 0 : INFINITY;
  for (int64_t i = 0; i < kiln_tensor_elements(offsets); i++) {
    end = fmax(end, kiln_tensor_get(offsets, i * offsets->strides[0]));
    if (i == 0) first = end;
  }
  for (int64_t row = 0; row < call->size[ACTIVATED_R]; row++)
    activate_row(&args, row, call->size[ACTIVATED_I], (double)row >= first && (double)row < end);
  return KILN_OK;
}

const kiln_family kiln_moe_activation_cpu = {
    .name = "moe_activation_cpu", .operation = &kiln_moe_activation_operation, .tier = KILN_TIER_CPU, .run = run};

const kiln_family kiln_moe_activation_backward_cpu = {.name = "moe_activation_backward_cpu",
                                                      .operation = &kiln_moe_activation_backward_operation,
                                                      .tier = KILN_TIER_CPU,
                                                      .run = run};
