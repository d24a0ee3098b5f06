#include "measure/roofline.h"

#include "device/driver.h"
#include "device/gpu.h"

#include <math.h>

/* An SM's operations in a cycle. */
static double tensor_core_flops(int arch) {
  switch (arch) {
  case 75:
  case 86:
  case 89:
  case 120: return 1024;
  case 80: return 2048;
  case 90: return 4096;
  case 100: return 8192;
  default: return 0;
  }
}

kiln_status kiln_peaks_of_device(int device, kiln_peaks *peaks) {
  const kiln_target *target = NULL;
  *peaks = (kiln_peaks){0};
  KILN_TRY(kiln_target_of_device(device, &target));
  if (!target->arch) return KILN_OK;
  double transfers = 2e3 * kiln_device_attribute(device, CU_DEVICE_MEMORY_KILOHERTZ); /* two in each cycle */
  double hertz = 1e3 * kiln_device_attribute(device, CU_DEVICE_KILOHERTZ);
  *peaks = (kiln_peaks){.bytes_per_second = transfers * kiln_device_attribute(device, CU_DEVICE_BUS_BITS) / 8,
                        .flops_per_second = hertz * target->sm_count * tensor_core_flops(kiln_real_arch(target->arch)),
                        .l2_bytes = (double)target->l2_bytes};
  return KILN_OK;
}

static double seconds_for(double work, double rate) { return rate > 0 && work > 0 ? work / rate : 0; }

double kiln_roofline_seconds(kiln_peaks peaks, double flops, double bytes, int operand_bytes) {
  return fmax(seconds_for(bytes, peaks.bytes_per_second),
              seconds_for(flops * operand_bytes / 2, peaks.flops_per_second));
}

double kiln_impossible_seconds(kiln_peaks peaks, double flops, double bytes) {
  /* Some GPUs boost beyond the clock that they report, and the SMs' caches add up to about as much as L2. */
  const double margin = 0.8, caches = 2;
  return margin * kiln_roofline_seconds(peaks, flops, bytes - caches * peaks.l2_bytes, 1);
}
