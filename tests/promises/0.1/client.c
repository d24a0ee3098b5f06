/* A program of release 0.1, built on that release's header. Neither may change.
 *
 * It works on the first GPU, or else the CPU, and checks its own results. Given a file, it also opens that as an
 * artifact. */
#include "kiln.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 32, COUNT = SIDE * SIDE };

static kiln_context *context;
static int32_t device;

static void require(int holds, const char *what) {
  if (holds) return;
  (void)fprintf(stderr, "%s: %s\n", what, kiln_last_error());
  exit(1);
}

#define CHECK(call) require((call) == KILN_OK, #call)

/* A tensor of SIDE in each dimension, whose elements are all `value`. It is never freed. */
static kiln_tensor filled(int32_t rank, float value) {
  static float values[COUNT];
  for (int i = 0; i < COUNT; i++) values[i] = value;
  const int64_t shape[] = {1, SIDE, SIDE};
  kiln_tensor tensor = kiln_tensor_view(NULL, KILN_FLOAT32, device, rank, shape + 3 - rank);
  CHECK(kiln_allocate(device, kiln_tensor_bytes(&tensor), &tensor.data));
  CHECK(kiln_copy(tensor.data, device, values, KILN_CPU, kiln_tensor_bytes(&tensor), NULL));
  return tensor;
}

static void expect(const kiln_tensor *tensor, float value, const char *what) {
  static float values[COUNT];
  CHECK(kiln_copy(values, KILN_CPU, tensor->data, device, sizeof values, NULL));
  for (int i = 0; i < COUNT; i++) require(fabsf(values[i] - value) < 1e-3F, what);
}

static void multiply(void) {
  kiln_gemm_args gemm;
  CHECK(kiln_args_init(&gemm.header, KILN_OP_GEMM, sizeof gemm));
  gemm.a = filled(2, 1), gemm.b = filled(2, 0.5F), gemm.bias = filled(1, -1), gemm.out = filled(2, 0);
  gemm.epilogue = "D = relu(accum) * s", gemm.scalar_names = "s", gemm.scalars[0] = 2;
  CHECK(kiln_run(context, &gemm.header, NULL));
  expect(&gemm.out, 30, "the product");

  gemm.b.shape[0] = 3;
  require(kiln_run(context, &gemm.header, NULL) == KILN_INVALID, "a wrong shape");
}

/* Every row is constant, so the last norm gives its bias. */
static void run_a_model(void) {
  static const char *const modules[] = {"layers.0.norm1",
                                        "layers.0.norm2",
                                        "final_norm",
                                        "layers.0.attention.q_proj",
                                        "layers.0.attention.k_proj",
                                        "layers.0.attention.v_proj",
                                        "layers.0.attention.out_proj",
                                        "layers.0.ffn_in",
                                        "layers.0.ffn_out"};
  enum { NORMS = 3, TENSORS = 2 * sizeof modules / sizeof *modules };
  char texts[TENSORS][64];
  const char *names[TENSORS];
  kiln_tensor tensors[TENSORS];
  for (int i = 0; i < TENSORS; i++) {
    (void)snprintf(texts[i], sizeof texts[i], "%s.%s", modules[i / 2], i % 2 ? "bias" : "weight");
    names[i] = texts[i];
    tensors[i] = i % 2 ? filled(1, 0.25F) : filled(i / 2 < NORMS ? 1 : 2, 0.03125F);
  }
  kiln_load_options options;
  kiln_load_options_init(&options, sizeof options);
  options.device = device, options.heads = 1, options.causal = 1, options.context = context;
  kiln_model *model = NULL;
  CHECK(kiln_model_create(names, tensors, TENSORS, &options, &model));

  kiln_transformer_args args;
  CHECK(kiln_args_init(&args.header, KILN_OP_TRANSFORMER, sizeof args));
  args.model = model, args.x = filled(3, 1), args.out = filled(3, 0);
  CHECK(kiln_run(context, &args.header, NULL));
  expect(&args.out, 0.25F, "the model's result");
  kiln_model_destroy(model);
}

/* The file's machine code is for float16, so this call's is compiled, as a later release's would be. */
static void open_an_artifact(const char *path) {
  kiln_add_args add;
  CHECK(kiln_args_init(&add.header, KILN_OP_ADD, sizeof add));
  add.a = filled(2, 1), add.b = filled(2, 2), add.out = filled(2, 0);
  kiln_artifact *artifact = NULL;
  CHECK(kiln_artifact_open(context, path, &add.header, NULL, &artifact));
  printf("%s\n", kiln_operator_metadata(kiln_artifact_operator(artifact), "family"));
  kiln_artifact_destroy(artifact);
}

int main(int argc, char **argv) {
  device = kiln_gpu_count() ? 0 : KILN_CPU;
  CHECK(kiln_context_create(NULL, &context));
  multiply();
  run_a_model();
  if (argc > 1) open_an_artifact(argv[1]);
  kiln_context_destroy(context);
  return 0;
}
