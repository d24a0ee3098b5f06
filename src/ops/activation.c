#include "ops/activation.h"

#include <math.h>

#define UNGATED_NAMES "none", "relu", "relu_sq", "silu", "gelu", "gelu_tanh"
const char *const kiln_activation_names[] = {UNGATED_NAMES, NULL};
const char *const kiln_activation_and_gate_names[] = {UNGATED_NAMES, "swiglu", "geglu", "reglu", NULL};

kiln_activation kiln_activation_of_gate(kiln_activation activation) {
  switch (activation) {
  case KILN_SWIGLU: return KILN_SILU;
  case KILN_GEGLU: return KILN_GELU;
  case KILN_REGLU: return KILN_RELU;
  default: return activation;
  }
}

int64_t kiln_activated_width(int32_t activation, int64_t width) {
  return kiln_activation_gated((kiln_activation)activation) ? width / 2 : width;
}

kiln_status kiln_check_halves(int32_t activation, int64_t width) {
  if (!kiln_activation_gated((kiln_activation)activation) || width % 2 == 0) return KILN_OK;
  return KILN_FAIL(KILN_INVALID, "%s is gated, so the weight before it needs an even number of rows, not %lld",
                   kiln_activation_and_gate_names[activation], (long long)width);
}

kiln_halves kiln_halves_of(kiln_tensor tensor, int32_t activation, bool interleaved) {
  if (!kiln_activation_gated((kiln_activation)activation) || !kiln_tensor_present(&tensor))
    return (kiln_halves){.gate = tensor};
  int last = tensor.rank - 1;
  int64_t width = tensor.shape[last] / 2;
  kiln_halves halves = {kiln_tensor_slice(tensor, last, 0, width),
                        kiln_tensor_slice(tensor, last, interleaved && width ? 1 : width, width)};
  if (interleaved) halves.gate.strides[last] *= 2, halves.up.strides[last] *= 2;
  return halves;
}

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double normal_below(double x) { return 0.5 * erfc(-x / sqrt(2)); }

/* The tanh form of GELU is x * sigmoid(linear * x + cubic * x^3). */
static const double linear = 1.5957691216057308, cubic = 0.07135481627260025;

double kiln_activate(kiln_activation activation, double x) {
  switch (kiln_activation_of_gate(activation)) {
  case KILN_RELU: return x < 0 ? 0 : x;
  case KILN_RELU_SQ: return x < 0 ? 0 : x * x;
  case KILN_SILU: return x * sigmoid(x);
  case KILN_GELU: return x * normal_below(x);
  case KILN_GELU_TANH: return x * sigmoid(x * (linear + cubic * x * x));
  default: return x;
  }
}

double kiln_activation_slope(kiln_activation activation, double x) {
  const double density_at_0 = 0.3989422804014327;
  double logit = x * (linear + cubic * x * x);
  switch (kiln_activation_of_gate(activation)) {
  case KILN_RELU: return x <= 0 ? 0 : 1;
  case KILN_RELU_SQ: return x < 0 ? 0 : 2 * x;
  case KILN_SILU: return sigmoid(x) * (1 + x * sigmoid(-x));
  case KILN_GELU: return normal_below(x) + x * density_at_0 * exp(-0.5 * x * x);
  case KILN_GELU_TANH: return sigmoid(logit) * (1 + x * sigmoid(-logit) * (linear + 3 * cubic * x * x));
  default: return 1;
  }
}
