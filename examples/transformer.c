/* Makes a small Transformer with random weights, and runs it on the GPU if there is one, and otherwise on the CPU.
 * This file is both C11 and C++17:
 *
 *   cc examples/transformer.c -Iinclude -Lbuild -lkiln -lm -Wl,-rpath,build -o transformer */
#include <kiln/kiln.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { LAYERS = 2, WIDTH = 64, HEADS = 4, BATCH = 2, LENGTH = 16, SHORT_LENGTH = 10 };
enum { TOKENS = BATCH * LENGTH, TENSORS = 2 * (8 * LAYERS + 1) };

static void check(kiln_status status) {
  if (status == KILN_OK) return;
  (void)fprintf(stderr, "%s\n", kiln_last_error());
  exit(EXIT_FAILURE);
}

/* Uniform between -1 and 1. */
static float random_value(void) {
  static uint32_t state = 1;
  state = state * 1664525U + 1013904223U;
  return (float)(state >> 8) / (1 << 23) - 1;
}

/* ---- The weights. kiln_model_load() would read them from a folder instead. ---- */

static char name_texts[TENSORS][64];
static const char *names[TENSORS];
static float values[TENSORS][WIDTH * WIDTH];
static kiln_tensor tensors[TENSORS];
static int tensor_count;

static void add_tensor(const char *scope, const char *module, const char *kind, int rank, float centre) {
  const int64_t shape[] = {WIDTH, WIDTH};
  int n = tensor_count++;
  (void)snprintf(name_texts[n], sizeof name_texts[n], "%s%s.%s", scope, module, kind);
  names[n] = name_texts[n];
  for (int i = 0; i < WIDTH * WIDTH; i++) values[n][i] = centre + random_value() / sqrtf(WIDTH);
  tensors[n] = kiln_tensor_view(values[n], KILN_FLOAT32, KILN_CPU, rank, shape);
}

static void add_norm(const char *scope, const char *module) {
  add_tensor(scope, module, "weight", 1, 1);
  add_tensor(scope, module, "bias", 1, 0);
}

static void add_linear(const char *scope, const char *module) {
  add_tensor(scope, module, "weight", 2, 0);
  add_tensor(scope, module, "bias", 1, 0);
}

static void make_weights(void) {
  for (int layer = 0; layer < LAYERS; layer++) {
    char scope[24];
    (void)snprintf(scope, sizeof scope, "layers.%d.", layer);
    add_norm(scope, "norm1");
    add_linear(scope, "attention.q_proj");
    add_linear(scope, "attention.k_proj");
    add_linear(scope, "attention.v_proj");
    add_linear(scope, "attention.out_proj");
    add_norm(scope, "norm2");
    add_linear(scope, "ffn_in");
    add_linear(scope, "ffn_out");
  }
  add_norm("", "final_norm");
}

/* ---- Running ---- */

static kiln_tensor upload(int32_t device, const void *data, kiln_dtype dtype, int32_t rank) {
  const int64_t shape[] = {BATCH, LENGTH, WIDTH};
  kiln_tensor tensor = kiln_tensor_view(NULL, dtype, device, rank, shape);
  check(kiln_allocate(device, kiln_tensor_bytes(&tensor), &tensor.data));
  check(kiln_copy(tensor.data, device, data, KILN_CPU, kiln_tensor_bytes(&tensor), NULL));
  return tensor;
}

static void run_on(int32_t device, kiln_context *context, const float *x, const uint8_t *mask, float *out) {
  kiln_load_options options;
  kiln_load_options_init(&options, sizeof options);
  options.device = device;
  options.heads = HEADS;
  options.causal = 1;
  kiln_model *model = NULL;
  check(kiln_model_create(names, tensors, tensor_count, &options, &model));

  kiln_transformer_args args;
  check(kiln_args_init(&args.header, KILN_OP_TRANSFORMER, sizeof args));
  args.model = model;
  args.x = upload(device, x, KILN_FLOAT32, 3);
  args.mask = upload(device, mask, KILN_BOOL, 2);
  check(kiln_args_shape_outputs(&args.header));
  check(kiln_allocate(device, kiln_tensor_bytes(&args.out), &args.out.data));

  check(kiln_run(context, &args.header, NULL));
  check(kiln_copy(out, KILN_CPU, args.out.data, device, kiln_tensor_bytes(&args.out), NULL));

  kiln_free(device, args.x.data);
  kiln_free(device, args.mask.data);
  kiln_free(device, args.out.data);
  kiln_model_destroy(model);
}

static void print_token(const char *label, const float *row) {
  printf("  %-16s %8.4f %8.4f %8.4f %8.4f ...\n", label, row[0], row[1], row[2], row[3]);
}

/* The largest error, as a share of a GPU's default budget. */
static float share_of_budget(const float *out, const float *reference) {
  float worst = 0;
  for (int i = 0; i < TOKENS * WIDTH; i++) {
    float share = fabsf(out[i] - reference[i]) / fmaxf(2e-3F, 2e-2F * fabsf(reference[i]));
    if (isnan(share) || share > worst) worst = share;
  }
  return worst;
}

int main(void) {
  static float x[TOKENS][WIDTH], out[TOKENS][WIDTH], reference[TOKENS][WIDTH];
  static uint8_t mask[TOKENS];
  make_weights();
  for (int token = 0; token < TOKENS; token++) {
    mask[token] = token < TOKENS - LENGTH + SHORT_LENGTH; /* the last sequence is padded */
    for (int i = 0; i < WIDTH; i++) x[token][i] = random_value();
  }

  int32_t device = kiln_gpu_count() > 0 ? 0 : KILN_CPU;
  if (device == KILN_CPU) printf("No GPU: %s\n", kiln_last_error());
  kiln_context *context = NULL;
  check(kiln_context_create(NULL, &context));
  run_on(device, context, (float *)x, mask, (float *)out);
  printf("Kiln %s ran %d layers of width %d over %d sequences of %d tokens, on the %s:\n", kiln_version(), LAYERS,
         WIDTH, BATCH, LENGTH, device == KILN_CPU ? "CPU" : "GPU");
  print_token("the first token", out[0]);
  print_token("the second", out[1]);
  print_token("a padded one", out[TOKENS - 1]);

  float share = 0;
  if (device != KILN_CPU) {
    run_on(KILN_CPU, context, (float *)x, mask, (float *)reference);
    share = share_of_budget((float *)out, (float *)reference);
    printf("The largest difference from the CPU's result is %.2f of the accuracy budget.\n", share);
  }
  kiln_context_destroy(context);
  return share <= 1 ? EXIT_SUCCESS : EXIT_FAILURE;
}
