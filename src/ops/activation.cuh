/* Activation functions in kernels. NaN stays NaN. */
#ifndef KILN_OPS_ACTIVATION_CUH
#define KILN_OPS_ACTIVATION_CUH

#include "ptx/element.cuh"

/* The values of kiln_activation. */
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

DEVICE float fast_sigmoid(float x) { return fast_reciprocal(1 + fast_exp2(-LOG2_E * x)); }

/* GELU is relu(x) - |x| * P(Z > |x|), and the logarithm of that tail is nearly a polynomial. */
DEVICE float fast_gelu(float x) {
  float a = fminf(fabsf(x), 6);
  float log_tail =
      -1.00003388F + a * (-1.15081324F + a * (-0.45993401F + a * (-0.05188530F + a * (0.00710977F - a * 0.00047723F))));
  return relu(x) - a * fast_exp2(log_tail);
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

#endif
