#include "layers/gates.h"

#include "ops/activation.h"

#include <string.h>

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

/* An epilogue that is being written. Its texts have room for the longest. */
typedef struct {
  kiln_gemm_args *gemm;
  kiln_epilogue_texts *texts;
  const char *function; /* what @ stands for */
  int operands, stored;
} writer;

static writer begin(kiln_gemm_args *gemm, kiln_epilogue_texts *texts, int32_t activation) {
  *texts = (kiln_epilogue_texts){0};
  gemm->epilogue = texts->epilogue;
  gemm->operand_names = texts->operand_names, gemm->stored_names = texts->stored_names;
  kiln_activation function = kiln_activation_of_gate((kiln_activation)activation);
  return (writer){gemm, texts, function ? kiln_activation_names[function] : ""};
}

static void append(const writer *w, char *text, const char *more) {
  for (text += strlen(text); *more; more++) {
    size_t length = *more == '@' ? strlen(w->function) : 1;
    memcpy(text, *more == '@' ? w->function : more, length);
    text += length;
  }
}

static void say(const writer *w, const char *statements) { append(w, w->texts->epilogue, statements); }

/* Each of these gives the epilogue a tensor, unless it is absent, and says whether it did. */
static bool load(writer *w, const char *name, kiln_tensor tensor) {
  if (!kiln_tensor_present(&tensor)) return false;
  append(w, w->texts->operand_names, w->operands ? "," : "");
  append(w, w->texts->operand_names, name);
  w->gemm->operands[w->operands++] = tensor;
  return true;
}

static bool store(writer *w, const char *name, kiln_tensor tensor) {
  if (!kiln_tensor_present(&tensor)) return false;
  append(w, w->texts->stored_names, w->stored ? "," : "");
  append(w, w->texts->stored_names, name);
  w->gemm->stored[w->stored++] = tensor;
  return true;
}

static bool load_scales(writer *w, kiln_tensor scales) { return load(w, "s", kiln_tensor_insert_axis(scales, 1, 1)); }

void kiln_fuse_activation(kiln_gemm_args *gemm, kiln_epilogue_texts *texts, int32_t activation, kiln_halves pre,
                          kiln_tensor scales) {
  if (!kiln_tensor_present(&pre.gate) && !kiln_tensor_present(&scales)) {
    gemm->activation = activation;
    return;
  }
  writer w = begin(gemm, texts, activation);
  say(&w, kiln_activation_gated((kiln_activation)activation) ? "D = @(accum) * accum_up" : "D = @(accum)");
  if (load_scales(&w, scales)) say(&w, " * s");
  if (store(&w, "gate", pre.gate)) say(&w, "; gate = accum");
  if (store(&w, "up", pre.up)) say(&w, "; up = accum_up");
}

void kiln_fuse_slope(kiln_gemm_args *gemm, kiln_epilogue_texts *texts, int32_t activation, const kiln_slope *slope) {
  bool activates = kiln_tensor_present(&slope->postact) || kiln_tensor_present(&slope->products);
  if (!activation && !activates && !kiln_tensor_present(&slope->scales)) return;

  writer w = begin(gemm, texts, activation);
  if (activation || activates) load(&w, "gate", slope->pre.gate);
  bool gated = load(&w, "up", slope->pre.up), scaled = load_scales(&w, slope->scales);
  say(&w, scaled ? "g = accum * s" : "g = accum");
  say(&w, gated ? "; D = g * up * @_slope(gate); a = @(gate)" : activation ? "; D = g * @_slope(gate)" : "; D = g");
  if (store(&w, "grad_up", slope->grad_pre.up)) say(&w, "; grad_up = g * a");
  if (activates) say(&w, gated ? "; h = a * up" : "; h = @(gate)");
  if (store(&w, "postact", slope->postact)) say(&w, scaled ? "; postact = h * s" : "; postact = h");
  if (store(&w, "products", slope->products)) say(&w, "; products = h * accum");
}
