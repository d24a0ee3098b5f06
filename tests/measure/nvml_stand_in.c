/* An NVML whose one GPU is alternately 60% and 80% busy. */
#include "kiln/core.h"

KILN_API int nvmlInit_v2(void);
KILN_API int nvmlDeviceGetHandleByPciBusId_v2(const char *bus, void **handle);
KILN_API int nvmlDeviceGetUtilizationRates(void *handle, unsigned *rates);

static unsigned readings;

int nvmlInit_v2(void) { return 0; }

int nvmlDeviceGetHandleByPciBusId_v2(const char *bus, void **handle) {
  *handle = &readings;
  return bus[8] != ':';
}

int nvmlDeviceGetUtilizationRates(void *handle, unsigned *rates) {
  rates[0] = readings++ % 2 ? 60 : 80;
  return handle != &readings;
}
