#include "measure/nvml.h"

#include "base/system.h"
#include "device/driver.h"
#include "device/gpu.h"

#include <math.h>
#include <stdio.h>

enum { SAMPLES = 4 };

/* NVML averages over about a fifth of a second, so earlier readings would tell of what ran before. */
static const double first_sample_seconds = 0.35, sample_interval = 0.05;
/* The GPU's backlog is kept under about this. */
static const double backlog_seconds = 0.02;

typedef struct {
  unsigned gpu, memory;
} nvml_rates;

static struct {
  int (*start)(void);
  int (*find)(const char *bus, void **handle);
  int (*rates)(void *handle, nvml_rates *rates);
  bool started;
} nvml;

static void open_nvml(void) {
  const char *path = kiln_environment("KILN_NVML_LIBRARY");
  void *library = kiln_library_open(path ? path : "libnvidia-ml.so.1");
  nvml.started = library && kiln_library_bind(library, "nvmlInit_v2", &nvml.start) &&
                 kiln_library_bind(library, "nvmlDeviceGetHandleByPciBusId_v2", &nvml.find) &&
                 kiln_library_bind(library, "nvmlDeviceGetUtilizationRates", &nvml.rates) && nvml.start() == 0;
}

/* NVML numbers GPUs differently from CUDA, so they are matched by their place on the bus. */
static bool find_gpu(int device, void **handle) {
  static kiln_once once = KILN_ONCE_INIT;
  kiln_call_once(&once, open_nvml);
  char bus[32];
  snprintf(bus, sizeof bus, "%08x:%02x:%02x.0", kiln_device_attribute(device, CU_DEVICE_PCI_DOMAIN),
           kiln_device_attribute(device, CU_DEVICE_PCI_BUS), kiln_device_attribute(device, CU_DEVICE_PCI_SLOT));
  return nvml.started && nvml.find(bus, handle) == 0 && nvml.rates(*handle, &(nvml_rates){0}) == 0;
}

kiln_status kiln_nvml_watch(int device, void *stream, kiln_status (*call)(void *data), void *data,
                            kiln_utilization *utilization) {
  *utilization = (kiln_utilization){0};
  void *handle = NULL;
  if (!find_gpu(device, &handle)) return KILN_OK;
  double due = kiln_seconds() + first_sample_seconds;
  for (int64_t calls = 1; utilization->samples < SAMPLES;) {
    double start = kiln_seconds();
    for (int64_t i = 0; i < calls; i++) KILN_TRY(call(data));
    nvml_rates rates;
    if (start >= due) { /* while the GPU is busy, since asking takes time */
      if (nvml.rates(handle, &rates) != 0) break;
      utilization->mean += (rates.gpu - utilization->mean) / ++utilization->samples;
      utilization->peak = fmax(utilization->peak, rates.gpu);
      due = start + sample_interval;
    }
    KILN_TRY(KILN_CUDA(cuStreamSynchronize, stream));
    if (kiln_seconds() - start < backlog_seconds / 2) calls *= 2;
  }
  return KILN_CUDA(cuStreamSynchronize, stream);
}
