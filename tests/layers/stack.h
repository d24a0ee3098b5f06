/* Random Transformers for tests, and their results in double precision by the plain formulas. */
#ifndef KILN_TESTS_LAYERS_STACK_H
#define KILN_TESTS_LAYERS_STACK_H

#include "base/integer.h"
#include "base/tensor.h"
#include "kiln/kiln.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define OK(call)                                              \
  do {                                                        \
    if ((call) != KILN_OK) fail_msg("%s", kiln_last_error()); \
  } while (0)

#define REFUSED(call, status, words)                                                                  \
  do {                                                                                                \
    assert_int_equal(call, status);                                                                   \
    if (!strstr(kiln_last_error(), words)) fail_msg("\"%s\" lacks \"%s\"", kiln_last_error(), words); \
  } while (0)

enum { MAX_TENSORS = 128, NAME_SIZE = 64, POSITIONS = 40 };

/* With a vocabulary it is a GPT-2. Its tensors are dense float32, on the CPU. */
typedef struct {
  int layers, width, heads, ffn_width, vocabulary;
  bool causal;
  uint64_t seed;
  int count;
  char *names[MAX_TENSORS];
  kiln_tensor tensors[MAX_TENSORS];
} stack;

static inline void *zeroed(int64_t count, size_t size) {
  void *memory = calloc((size_t)count + 1, size);
  if (!memory) abort();
  return memory;
}

/* Between -1 and 1. */
static inline double uniform(uint64_t *seed) {
  *seed = *seed * 6364136223846793005U + 1442695040888963407U;
  return (double)(*seed >> 11) * 0x1p-52 - 1;
}

/* ---- Weights ---- */

enum { NORM1, Q, K, V, OUT, NORM2, FFN_IN, FFN_OUT, FINAL, MODULES };

static inline char *name_of(const stack *s, int module, int layer, const char *kind, char name[NAME_SIZE]) {
  static const char *const own[MODULES] = {
      "norm1", "attention.q_proj", "attention.k_proj", "attention.v_proj", "attention.out_proj",
      "norm2", "ffn_in",           "ffn_out",          "final_norm"};
  static const char *const gpt2[MODULES] = {"ln_1", "attn.c_attn", "attn.c_attn", "attn.c_attn", "attn.c_proj",
                                            "ln_2", "mlp.c_fc",    "mlp.c_proj",  "ln_f"};
  const char *base = (s->vocabulary ? gpt2 : own)[module];
  if (module == FINAL)
    snprintf(name, NAME_SIZE, "%s.%s", base, kind);
  else
    snprintf(name, NAME_SIZE, "%s.%d.%s.%s", s->vocabulary ? "h" : "layers", layer, base, kind);
  return name;
}

static inline void stack_add(stack *s, const char *name, int rows, int columns, double centre, double spread) {
  int count = rows * (columns ? columns : 1);
  float *data = zeroed(count, sizeof(float));
  for (int i = 0; i < count; i++) data[i] = (float)(centre + spread * uniform(&s->seed));
  s->names[s->count] = zeroed(NAME_SIZE, 1);
  snprintf(s->names[s->count], NAME_SIZE, "%s", name);
  s->tensors[s->count++] = kiln_tensor_view(data, KILN_FLOAT32, KILN_CPU, columns ? 2 : 1, (int64_t[]){rows, columns});
}

/* -1 when there is none. */
static inline int stack_index(const stack *s, const char *name) {
  for (int i = 0; i < s->count; i++)
    if (strcmp(s->names[i], name) == 0) return i;
  return -1;
}

static inline const float *stack_data(const stack *s, const char *name) {
  return s->tensors[stack_index(s, name)].data;
}

static inline void add_module(stack *s, int module, int layer) {
  char name[NAME_SIZE];
  bool norm = module == NORM1 || module == NORM2 || module == FINAL, gpt2 = s->vocabulary;
  if (gpt2 && (module == K || module == V)) return;
  int in = module == FFN_OUT ? s->ffn_width : s->width;
  int out = module == FFN_IN ? s->ffn_width : s->width * (gpt2 && module == Q ? 3 : 1);
  if (norm)
    stack_add(s, name_of(s, module, layer, "weight", name), out, 0, 1, 0.3);
  else
    stack_add(s, name_of(s, module, layer, "weight", name), gpt2 ? in : out, gpt2 ? out : in, 0, 1 / sqrt(in));
  stack_add(s, name_of(s, module, layer, "bias", name), out, 0, 0, norm ? 0.3 : 1 / sqrt(in));
}

static inline void stack_fill(stack *s) {
  for (int layer = 0; layer < s->layers; layer++)
    for (int module = 0; module < FINAL; module++) add_module(s, module, layer);
  add_module(s, FINAL, 0);
  if (!s->vocabulary) return;
  stack_add(s, "wte.weight", s->vocabulary, s->width, 0, 1 / sqrt(s->width));
  stack_add(s, "wpe.weight", POSITIONS, s->width, 0, 1);
}

static inline void stack_remove(stack *s, int index) {
  free(s->names[index]);
  free(s->tensors[index].data);
  s->count--;
  s->names[index] = s->names[s->count];
  s->tensors[index] = s->tensors[s->count];
}

static inline void stack_free(stack *s) {
  while (s->count) stack_remove(s, s->count - 1);
}

static inline kiln_load_options stack_options(const stack *s, int32_t device) {
  kiln_load_options options;
  kiln_load_options_init(&options, sizeof options);
  options.device = device;
  options.heads = s->heads;
  options.causal = s->causal;
  return options;
}

static inline kiln_status stack_create(const stack *s, kiln_load_options options, kiln_model **model) {
  return kiln_model_create((const char *const *)s->names, s->tensors, s->count, &options, model);
}

/* ---- The reference, a token at a time ---- */

enum { MAX_WIDTH = 512 };

static inline void reference_norm(const stack *s, int module, int layer, const double *x, double *y) {
  char name[NAME_SIZE];
  const float *weight = stack_data(s, name_of(s, module, layer, "weight", name));
  const float *bias = stack_data(s, name_of(s, module, layer, "bias", name));
  double mean = 0, variance = 0;
  for (int i = 0; i < s->width; i++) mean += x[i] / s->width;
  for (int i = 0; i < s->width; i++) variance += (x[i] - mean) * (x[i] - mean) / s->width;
  for (int i = 0; i < s->width; i++) y[i] = (x[i] - mean) / sqrt(variance + 1e-5) * weight[i] + bias[i];
}

/* Adds to y. */
/* Sanitized, it would take a third of these tests' time. */
__attribute__((no_sanitize("address", "undefined"))) static inline void
reference_linear(const stack *s, int module, int layer, const double *x, double *y) {
  char name[NAME_SIZE];
  const float *weight = stack_data(s, name_of(s, module, layer, "weight", name));
  const float *bias = stack_data(s, name_of(s, module, layer, "bias", name));
  int in = module == FFN_OUT ? s->ffn_width : s->width, out = module == FFN_IN ? s->ffn_width : s->width;
  bool packed = s->vocabulary && module <= V;
  int first = packed ? (module - Q) * out : 0, pitch = packed ? 3 * out : out;
  for (int o = 0; o < out; o++) {
    y[o] += bias[first + o];
    for (int i = 0; i < in; i++) y[o] += x[i] * weight[s->vocabulary ? i * pitch + first + o : o * in + i];
  }
}

typedef double token_qkv[3][MAX_WIDTH];

static inline void reference_attention(const stack *s, token_qkv *qkv, const bool *valid, int length, int query,
                                       double *y) {
  int size = s->width / s->heads;
  for (int first = 0; first < s->width; first += size) {
    double total = 0;
    for (int key = 0; key < (s->causal ? query + 1 : length); key++) {
      if (!valid[key]) continue;
      double score = 0;
      for (int i = first; i < first + size; i++) score += qkv[query][0][i] * qkv[key][1][i];
      double weight = exp(score / sqrt(size));
      total += weight;
      for (int i = first; i < first + size; i++) y[i] += weight * qkv[key][2][i];
    }
    for (int i = first; i < first + size; i++) y[i] /= total;
  }
}

static inline double reference_gelu(const stack *s, double x) {
  return x / 2 * (1 + (s->vocabulary ? tanh(sqrt(2 / acos(-1)) * (x + 0.044715 * x * x * x)) : erf(x / sqrt(2))));
}

/* Runs one sequence in place. */
static inline void stack_reference(const stack *s, double *x, const bool *valid, int length) {
  for (int layer = 0; layer < s->layers; layer++) {
    token_qkv *qkv = zeroed(length, sizeof *qkv);
    double normed[MAX_WIDTH] = {0};
    for (int token = 0; token < length; token++) {
      reference_norm(s, NORM1, layer, x + token * s->width, normed);
      for (int i = 0; i < 3; i++) reference_linear(s, Q + i, layer, normed, qkv[token][i]);
    }
    for (int token = 0; token < length; token++) {
      if (!valid[token]) continue;
      double mixed[MAX_WIDTH] = {0}, hidden[MAX_WIDTH] = {0}, *row = x + token * s->width;
      reference_attention(s, qkv, valid, length, token, mixed);
      reference_linear(s, OUT, layer, mixed, row);
      reference_norm(s, NORM2, layer, row, normed);
      reference_linear(s, FFN_IN, layer, normed, hidden);
      for (int i = 0; i < s->ffn_width; i++) hidden[i] = reference_gelu(s, hidden[i]);
      reference_linear(s, FFN_OUT, layer, hidden, row);
    }
    free(qkv);
  }
  for (int token = 0; token < length; token++) {
    double *row = x + token * s->width;
    reference_norm(s, FINAL, 0, row, row);
    if (!valid[token]) memset(row, 0, (size_t)s->width * sizeof *row);
  }
}

#endif
