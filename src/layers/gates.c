#include "layers/gates.h"

#define PLAIN(name) \
  { "D = " name "(accum); pre = accum", "D = accum * " name "_slope(pre)" }
#define GATED(name)                                                               \
  {                                                                               \
    "D = " name "(accum) * accum_up; gate = accum; up = accum_up",                \
        "D = accum * up * " name "_slope(gate); grad_up = accum * " name "(gate)" \
  }

static const struct {
  const char *forward; /* it also stores the activation's input */
  const char *backward;
} epilogues[] = {
    [KILN_NO_ACTIVATION] = {"D = accum; pre = accum", NULL},
    [KILN_RELU] = PLAIN("relu"),
    [KILN_RELU_SQ] = PLAIN("relu_sq"),
    [KILN_SILU] = PLAIN("silu"),
    [KILN_GELU] = PLAIN("gelu"),
    [KILN_GELU_TANH] = PLAIN("gelu_tanh"),
    [KILN_SWIGLU] = GATED("silu"),
    [KILN_GEGLU] = GATED("gelu"),
    [KILN_REGLU] = GATED("relu"),
};

void kiln_fuse_activation(kiln_gemm_args *gemm, int32_t activation, kiln_halves pre) {
  if (!kiln_tensor_present(&pre.gate)) {
    gemm->activation = activation;
    return;
  }
  gemm->epilogue = epilogues[activation].forward;
  gemm->stored_names = kiln_tensor_present(&pre.up) ? "gate,up" : "pre";
  gemm->stored[0] = pre.gate, gemm->stored[1] = pre.up;
}

void kiln_fuse_slope(kiln_gemm_args *gemm, int32_t activation, kiln_halves pre, kiln_halves grad_pre) {
  gemm->out = grad_pre.gate;
  if (!activation) return;
  bool gated = kiln_tensor_present(&pre.up);
  gemm->epilogue = epilogues[activation].backward;
  gemm->operand_names = gated ? "gate,up" : "pre", gemm->stored_names = gated ? "grad_up" : NULL;
  gemm->operands[0] = pre.gate, gemm->operands[1] = pre.up, gemm->stored[0] = grad_pre.up;
}
