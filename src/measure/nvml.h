/* How busy a GPU is, by NVML, which is opened on first use. $KILN_NVML_LIBRARY names another library to open. */
#ifndef KILN_MEASURE_NVML_H
#define KILN_MEASURE_NVML_H

#include "base/status.h"

/* The share of time in which a kernel was running, in percent. */
typedef struct {
  double mean, peak;
  int samples;
} kiln_utilization;

/* Makes calls for half a second, as a program would, and samples the later part. Without NVML, or on a GPU that does
 * not say, it makes none and gives no samples. The device must have been entered. */
kiln_status kiln_nvml_watch(int device, void *stream, kiln_status (*call)(void *data), void *data,
                            kiln_utilization *utilization);

#endif
