#include "device/driver.h"

#include "base/system.h"

#include <stdio.h>

kiln_driver_table kiln_driver;

static kiln_once once = KILN_ONCE_INIT;
static char problem[512]; /* empty while the driver can be used */

static void forbid_use(void) {
  snprintf(problem, sizeof problem,
           "this process was forked after its parent used the GPU, which CUDA does not allow; "
           "fork before the first GPU call, or spawn a new process");
}

static kiln_status open_and_start(void) {
  const char *path = kiln_environment("KILN_DRIVER_LIBRARY");
  void *library = kiln_library_open(path ? path : "libcuda.so.1");
  if (!library) {
    return KILN_FAIL(KILN_DEVICE_ERROR,
                     "no NVIDIA driver was found (%s); to use a GPU, install driver 525 or later, "
                     "or in a container, start it with --gpus all",
                     kiln_last_error());
  }

  const char *missing = NULL;
#define BIND(name, suffix, parameters) \
  if (!kiln_library_bind(library, #name #suffix, &kiln_driver.name)) missing = #name #suffix;
  KILN_DRIVER_FUNCTIONS(BIND)
#undef BIND
  if (missing) return KILN_FAIL(KILN_DEVICE_ERROR, "the NVIDIA driver has no %s; install driver 525 or later", missing);

  if (KILN_CUDA(cuInit, 0) != KILN_OK)
    return KILN_FAIL(KILN_DEVICE_ERROR, "%s; see that nvidia-smi lists a GPU, and check CUDA_VISIBLE_DEVICES",
                     kiln_last_error());
  kiln_on_fork(forbid_use);
  return KILN_CUDA(cuDriverGetVersion, &kiln_driver.version);
}

static void open_once(void) {
  if (open_and_start() != KILN_OK) snprintf(problem, sizeof problem, "%s", kiln_last_error());
}

kiln_status kiln_driver_open(void) {
  kiln_call_once(&once, open_once);
  return *problem ? KILN_FAIL(KILN_DEVICE_ERROR, "%s", problem) : KILN_OK;
}

kiln_status kiln_driver_failure(cu_result result, const char *function) {
  const char *text = NULL;
  kiln_driver.cuGetErrorString(result, &text);
  return KILN_FAIL(result == CU_ERROR_OUT_OF_MEMORY ? KILN_OUT_OF_MEMORY : KILN_DEVICE_ERROR,
                   "%s failed with CUDA error %d: %s", function, result, text ? text : "unknown error");
}
