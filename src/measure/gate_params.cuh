/* The parameters of gate.cu. */
#ifndef KILN_MEASURE_GATE_PARAMS_CUH
#define KILN_MEASURE_GATE_PARAMS_CUH

#include "ptx/types.cuh"

enum { SECTOR_BYTES = 32 };

typedef struct {
  u64 cycles, nanoseconds;
} clock_reading;

typedef struct {
  const u32 *zeros; /* memory to read, which pushes everything else out of L2 */
  i64 sectors;
  u64 nanoseconds; /* how long to wait */
  clock_reading *reading;
} gate_params;

#endif
