/* A clock of 1 GHz. Time passes only when it is read, so a kernel that waits takes none of the host's. */
#include "ptx/clock.cuh"

enum { STEP_NANOSECONDS = 100000 };

static _Thread_local u64 now;

u64 clock_cycles(void) { return now; }
u64 clock_nanoseconds(void) { return now += STEP_NANOSECONDS; }
