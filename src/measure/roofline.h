/* The least time that a GPU could take over some work. */
#ifndef KILN_MEASURE_ROOFLINE_H
#define KILN_MEASURE_ROOFLINE_H

#include "base/status.h"

/* At the highest clock. A rate that is not known is 0. */
typedef struct {
  double bytes_per_second; /* of device memory */
  double flops_per_second; /* of the tensor cores, on dense 16-bit operands */
  double l2_bytes;
} kiln_peaks;

KILN_PRIVATE kiln_status kiln_peaks_of_device(int device, kiln_peaks *peaks);

/* The time at those peaks, when every byte crosses the memory bus and operands are `operand_bytes` wide. */
KILN_PRIVATE double kiln_roofline_seconds(kiln_peaks peaks, double flops, double bytes, int operand_bytes);

/* A time that no kernel can beat: with 8-bit operands, and as much as fits found in L2 and the SMs' caches. */
KILN_PRIVATE double kiln_impossible_seconds(kiln_peaks peaks, double flops, double bytes);

#endif
