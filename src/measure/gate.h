/* Timing calls that cannot be recorded in a graph, such as Python's.
 *
 * A kernel that only waits goes first, and holds the stream while the host queues the calls, each between two events.
 * So the GPU never waits for the host. The wait ends by itself, so a call that synchronises cannot deadlock. The device
 * must have been entered. */
#ifndef KILN_MEASURE_GATE_H
#define KILN_MEASURE_GATE_H

#include "device/driver.h"
#include "device/kernel.h"

enum { KILN_GATE_CALLS = 32 };

typedef struct {
  int device;
  void *stream;
  bool cold; /* L2 is flushed before each call */
  kiln_kernel *kernel;
  const kiln_target *target;
  void *reading, *zeros;
  cu_event starts[KILN_GATE_CALLS], stops[KILN_GATE_CALLS];
} kiln_gate;

/* Close it even if opening fails. */
kiln_status kiln_gate_open(kiln_gate *gate, kiln_kernel_cache *kernels, int device, void *stream, bool cold);
void kiln_gate_close(kiln_gate *gate);

typedef struct {
  kiln_status (*call)(void *data);
  void *data;
  int calls;    /* at most KILN_GATE_CALLS */
  bool lead_in; /* one more call goes first, and is not timed */
  double hold;  /* seconds */
} kiln_burst;

typedef struct {
  double seconds;       /* between a call's events, on average. It includes the events' own cost. */
  double host_seconds;  /* in a call, on average */
  double queue_seconds; /* the host's time for the whole burst. Beyond the hold, the GPU may have waited for it. */
  double stray_seconds; /* the host's wait for other streams, once this one had finished */
  double hertz;         /* the SMs' clock, just after the last call */
} kiln_passage;

kiln_status kiln_gate_time(const kiln_gate *gate, const kiln_burst *burst, kiln_passage *passage);

/* Queues an empty kernel. `gate` is a kiln_gate. */
kiln_status kiln_gate_empty_call(void *gate);

/* What the empty kernel takes with no events around it, by the timer. */
kiln_status kiln_gate_empty_seconds(kiln_gate *gate, double *seconds);

/* Keeps whatever is queued next on `stream` waiting for that long. It enters the device itself. */
KILN_PRIVATE kiln_status kiln_hold_stream(kiln_kernel_cache *kernels, int device, void *stream, double seconds);

#endif
