/* Compiles the kernels that only a plan can ask for with NVRTC, and reads what the compiler says. It needs no GPU.
 * NVRTC 12 and 13 take the shapes in turn, unless it is given --all. */
#include "base/integer.h"
#include "device/nvrtc.h"
#include "dispatch/dispatch.h"
#include "layers/invent.h"
#include "layers/shapes.h"

#include <stdio.h>
#include <string.h>

enum { SKIPPED = 77 };

static kiln_context *context;
static int first, step = 1;

static kiln_status check_log(const char *log) {
  if (strstr(log, " 0 bytes spill stores, 0 bytes spill loads") && !strstr(log, "C75") && !strstr(log, "warning"))
    return KILN_OK;
  return KILN_FAIL(KILN_COMPILE_ERROR, "it spills, is serialised or draws a warning:\n%s", log);
}

/* A plan's own kernels, and the forms of its children's that skip padding. */
static bool only_for_plans(const kiln_kernel_spec *spec) {
  for (const kiln_define *define = spec->defines; define < spec->defines + KILN_MAX_DEFINES && define->name; define++)
    if (define->value && (strcmp(define->name, "COUNTED") == 0 || strcmp(define->name, "BY_SEQUENCE") == 0))
      return true;
  return strncmp(spec->file, "layers/", strlen("layers/")) == 0;
}

static kiln_status compile(const fused_shape *shape, const kiln_model *model, const char *arch) {
  kiln_transformer_args args;
  KILN_TRY(kiln_args_init(&args.header, KILN_OP_TRANSFORMER, sizeof args));
  args.model = model;
  args.x = args.out =
      kiln_tensor_view(NULL, KILN_FLOAT32, 0, 3, (int64_t[]){shape->batch, shape->length, shape->width});
  args.mask = kiln_tensor_view(NULL, KILN_BOOL, 0, 2, args.x.shape);

  const kiln_target *typical = NULL;
  KILN_TRY(kiln_target_named(arch, &typical));
  kiln_target target = *typical;
  target.l2_bytes = (int64_t)kiln_tensor_bytes(&args.x); /* so that no plan finds the call too small */
  kiln_call call;
  kiln_chooser chooser = {context, KILN_TUNE_STATIC};
  kiln_artifact *artifact = NULL;
  KILN_TRY(kiln_call_bind(&call, &kiln_transformer_operation, &args.header, NULL, &target));
  KILN_TRY(kiln_discover(&chooser, (kiln_operator){shape->family, shape->knobs}, &call, &artifact));
  kiln_status status = KILN_OK;
  for (int i = 0; status == KILN_OK && i < artifact->kernel_count; i++) {
    const kiln_kernel_spec *spec = &artifact->kernels[i].spec;
    kiln_kernel *kernel = NULL;
    if (!only_for_plans(spec)) continue;
    status = kiln_kernel_get(context->kernels, spec, target.arch, &kernel);
    if (status == KILN_OK) status = check_log(kiln_kernel_log(kernel));
  }
  kiln_artifact_destroy(artifact);
  return status;
}

/* Every third model is post-norm, and the kernels that are not Hopper's take turns at the other architectures. */
static kiln_status run_job(void *passed, int64_t job) {
  int64_t index = first + job * step;
  static const char *const others[] = {"sm_80", "sm_86", "sm_89", "sm_100", "sm_120"};
  const fused_shape *shape = &fused_shapes[index];
  const char *arch = shape->family->min_arch == 90 ? "sm_90" : others[index % KILN_COUNT(others)];
  kiln_config config = kiln_config_of(index % 3 == 2 ? KILN_MODEL_BERT : KILN_MODEL_KILN);
  config.layers = 2;
  config.width = shape->width;
  config.heads = shape->heads;
  config.ffn_width = shape->ffn_width;
  config.causal = shape->causal;
  kiln_model *model = NULL;
  ((bool *)passed)[job] =
      kiln_model_invent(&config, KILN_FLOAT16, 0, true, &model) == KILN_OK && compile(shape, model, arch) == KILN_OK;
  kiln_model_destroy(model);
  if (!((bool *)passed)[job]) printf("FAILED  shape %d: %s\n", (int)index, kiln_last_error());
  return KILN_OK;
}

int main(int argc, char **argv) {
  kiln_nvrtc_info nvrtc;
  if (kiln_nvrtc_open(&nvrtc) != KILN_OK) {
    printf("skipped: %s\n", kiln_last_error());
    return SKIPPED;
  }
  bool passed[KILN_COUNT(fused_shapes)] = {false};
  if (argc < 2 || strcmp(argv[1], "--all") != 0) first = nvrtc.major % 2, step = 2;
  int jobs = (int)kiln_ceil_div(KILN_COUNT(passed) - first, step);
  if (kiln_context_create(NULL, &context) == KILN_OK) kiln_parallel_for(jobs, kiln_cpu_count(), run_job, passed);
  kiln_context_destroy(context);
  int count = 0;
  for (int i = 0; i < KILN_COUNT(passed); i++) count += passed[i];
  printf("%d passed, %d failed\n", count, jobs - count);
  return count < jobs;
}
