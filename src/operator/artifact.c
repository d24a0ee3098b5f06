#include "operator/artifact.h"

#include <stdlib.h>

void kiln_artifact_destroy(kiln_artifact *artifact) {
  if (!artifact) return;
  kiln_graphs_clear(&artifact->graphs);
  free(artifact->children);
  free(artifact->kernels);
  free(artifact);
}

kiln_status kiln_artifact_add_kernel(kiln_artifact *artifact, const kiln_kernel_spec *spec) {
  for (int i = 0; i < artifact->kernel_count; i++)
    if (kiln_kernel_spec_equal(&artifact->kernels[i].spec, spec)) return KILN_OK;
  kiln_bound_kernel *kernels = realloc(artifact->kernels, (size_t)(artifact->kernel_count + 1) * sizeof *kernels);
  if (!kernels) return KILN_NO_MEMORY();
  kernels[artifact->kernel_count++] = (kiln_bound_kernel){.spec = *spec};
  artifact->kernels = kernels;
  return KILN_OK;
}

kiln_status kiln_artifact_absorb(kiln_artifact *batch, kiln_artifact *other) {
  kiln_status status = KILN_OK;
  batch->arch = other->arch;
  for (int i = 0; i < other->kernel_count && status == KILN_OK; i++)
    status = kiln_artifact_add_kernel(batch, &other->kernels[i].spec);
  kiln_artifact_destroy(other);
  return status;
}

bool kiln_artifact_same_choices(const kiln_artifact *a, const kiln_artifact *b) {
  if (!kiln_operator_equal(a->op, b->op) || a->child_count != b->child_count) return false;
  for (int i = 0; i < a->child_count; i++)
    if (!kiln_operator_equal(a->children[i].op, b->children[i].op)) return false;
  return true;
}

typedef struct {
  kiln_artifact *artifact;
  kiln_kernel_cache *cache;
} compilation;

static kiln_status compile_one(void *data, int64_t index) {
  compilation *work = data;
  kiln_bound_kernel *bound = &work->artifact->kernels[index];
  return bound->kernel ? KILN_OK : kiln_kernel_get(work->cache, &bound->spec, work->artifact->arch, &bound->kernel);
}

kiln_status kiln_artifact_compile(kiln_artifact *artifact, kiln_kernel_cache *cache) {
  compilation work = {artifact, cache};
  kiln_status status = kiln_parallel_for(artifact->kernel_count, kiln_cpu_count(), compile_one, &work);
  kiln_kernel_cache_warn(cache);
  return status;
}

kiln_status kiln_artifact_load(kiln_artifact *artifact, int device) {
  if (artifact->kernel_count == 0 || artifact->loaded >> device & 1) return KILN_OK;
  kiln_visit visit;
  KILN_TRY(kiln_device_enter(device, &visit));
  int mode = kiln_capture_relax();
  kiln_status status = KILN_OK;
  for (int i = 0; i < artifact->kernel_count && status == KILN_OK; i++)
    status = kiln_kernel_load(artifact->kernels[i].kernel, device);
  kiln_capture_restore(mode);
  kiln_device_leave(visit);
  if (status == KILN_OK) artifact->loaded |= 1U << device;
  return status;
}
