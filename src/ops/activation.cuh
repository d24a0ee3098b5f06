/* Activation functions in kernels. NaN stays NaN. */
#ifndef KILN_OPS_ACTIVATION_CUH
#define KILN_OPS_ACTIVATION_CUH

#include "ptx/element.cuh"

/* The values of kiln_activation. For a gated one, a kernel is given kiln_activation_of_gate(). */
enum { IDENTITY, RELU, RELU_SQ, SILU, GELU, GELU_TANH };

DEVICE float relu(float x) { return x < 0 ? 0 : x; }

/* The tanh form of GELU is x * sigmoid(this). */
DEVICE float gelu_tanh_logit(float x) { return x * (1.59576912F + 0.0713548163F * x * x); }

DEVICE float activate(int activation, float x) {
  switch (activation) {
  case RELU: return relu(x);
  case RELU_SQ: return relu(x) * relu(x);
  case SILU: return x / (1 + expf(-x));
  case GELU: return 0.5F * x * erfcf(-0.707106781F * x);
  case GELU_TANH: return x / (1 + expf(-gelu_tanh_logit(x)));
  default: return x;
  }
}

/* The derivative of x * s, where s is the sigmoid of something whose own derivative is `logit_slope`. */
DEVICE float sigmoid_gate_slope(float x, float s, float logit_slope) { return s + s * (1 - s) * x * logit_slope; }
DEVICE float gelu_tanh_logit_slope(float x) { return 1.59576912F + 0.214064449F * x * x; }

DEVICE float activation_slope(int activation, float x) {
  switch (activation) {
  case RELU: return x <= 0 ? 0 : 1;
  case RELU_SQ: return 2 * relu(x);
  case SILU: return sigmoid_gate_slope(x, 1 / (1 + expf(-x)), 1);
  case GELU: return 0.5F * erfcf(-0.707106781F * x) + 0.398942280F * x * expf(-0.5F * x * x);
  case GELU_TANH: return sigmoid_gate_slope(x, 1 / (1 + expf(-gelu_tanh_logit(x))), gelu_tanh_logit_slope(x));
  default: return 1;
  }
}

DEVICE float fast_sigmoid(float x) { return fast_reciprocal(1 + fast_exp2(-LOG2_E * x)); }

/* P(Z > a) for a >= 0, whose logarithm is nearly a polynomial. */
DEVICE float fast_normal_tail(float a) {
  float log_tail =
      -1.00003388F + a * (-1.15081324F + a * (-0.45993401F + a * (-0.05188530F + a * (0.00710977F - a * 0.00047723F))));
  return fast_exp2(log_tail);
}

DEVICE float fast_gelu(float x) {
  float a = fminf(fabsf(x), 6);
  return relu(x) - a * fast_normal_tail(a);
}

/* Within about 1e-6 of activate(), with no branch or division. */
DEVICE float fast_activate(int activation, float x) {
  switch (activation) {
  case SILU: return x * fast_sigmoid(x);
  case GELU: return fast_gelu(x);
  case GELU_TANH: return x * fast_sigmoid(gelu_tanh_logit(x));
  default: return activate(activation, x);
  }
}

/* With a = |x|, the slope of GELU differs from that of ReLU by exp(-a^2 / 2) times a function that is nearly a
 * polynomial in 1 / (1 + k a), less a multiple of a. */
DEVICE float fast_gelu_slope(float x) {
  float a = fabsf(x), t = fast_reciprocal(1 + 0.2316419F * a);
  float tail = t * (0.127414796F + t * (-0.142248368F + t * (0.710706871F + t * (-0.726576014F + t * 0.530702715F))));
  float gap = fast_exp2(-0.5F * LOG2_E * x * x) * (tail - 0.398942280F * a);
  return x < 0 ? gap : 1 - gap;
}

/* Within about 1e-6 of activation_slope(). */
DEVICE float fast_activation_slope(int activation, float x) {
  switch (activation) {
  case SILU: return sigmoid_gate_slope(x, fast_sigmoid(x), 1);
  case GELU: return fast_gelu_slope(x);
  case GELU_TANH: return sigmoid_gate_slope(x, fast_sigmoid(gelu_tanh_logit(x)), gelu_tanh_logit_slope(x));
  default: return activation_slope(activation, x);
  }
}

#endif
