#include "operator/artifact.h"

#include <stdlib.h>

void kiln_artifact_destroy(kiln_artifact *artifact) {
  if (!artifact) return;
  kiln_graphs_clear(&artifact->graphs);
  free(artifact->children);
  free(artifact->kernels);
  free(artifact);
}

typedef struct {
  kiln_artifact *artifact;
  kiln_kernel_cache *cache;
} compilation;

static kiln_status compile_one(void *data, int64_t index) {
  compilation *work = data;
  kiln_bound_kernel *bound = &work->artifact->kernels[index];
  return kiln_kernel_get(work->cache, &bound->spec, work->artifact->arch, &bound->kernel);
}

kiln_status kiln_artifact_compile(kiln_artifact *artifact, kiln_kernel_cache *cache) {
  compilation work = {artifact, cache};
  kiln_status status = kiln_parallel_for(artifact->kernel_count, kiln_cpu_count(), compile_one, &work);
  kiln_kernel_cache_warn(cache);
  return status;
}

kiln_status kiln_artifact_load(kiln_artifact *artifact, int device) {
  if (artifact->kernel_count == 0) return KILN_OK;
  kiln_visit visit;
  KILN_TRY(kiln_device_enter(device, &visit));
  int mode = kiln_capture_relax();
  kiln_status status = KILN_OK;
  for (int i = 0; i < artifact->kernel_count && status == KILN_OK; i++)
    status = kiln_kernel_load(artifact->kernels[i].kernel, device);
  kiln_capture_restore(mode);
  kiln_device_leave(visit);
  return status;
}
