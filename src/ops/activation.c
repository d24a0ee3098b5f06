#include "ops/activation.h"

#include <math.h>

const char *const kiln_activation_names[] = {"none", "relu", "relu_sq", "silu", "gelu", "gelu_tanh", NULL};

double kiln_activate(kiln_activation activation, double x) {
  switch (activation) {
  case KILN_RELU: return x < 0 ? 0 : x;
  case KILN_RELU_SQ: return x < 0 ? 0 : x * x;
  case KILN_SILU: return x / (1 + exp(-x));
  case KILN_GELU: return 0.5 * x * erfc(-x / sqrt(2));
  case KILN_GELU_TANH: return 0.5 * x * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)));
  default: return x;
  }
}
