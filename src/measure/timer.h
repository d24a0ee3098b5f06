/* The one timer. It gives the time of a call in a steady stream of calls, and on a GPU leaves out the host's share.
 *
 * There, a batch of calls is recorded as a CUDA graph and replayed between two events. An untimed replay goes just
 * before, so the host has queued the timed one before the GPU reaches it. Contenders take turns, so that drift in the
 * clock rate falls on all alike. */
#ifndef KILN_MEASURE_TIMER_H
#define KILN_MEASURE_TIMER_H

#include "device/gpu.h"
#include "measure/statistics.h"

typedef struct {
  /* Queues one call, on the buffer set `set`; on the CPU, makes it. It must be fit for a graph capture. */
  kiln_status (*enqueue)(void *data, int set, void *stream);
  void *data;
  kiln_summary seconds; /* the result, for one call */
} kiln_contender;

typedef struct {
  int device;
  int sets;      /* the buffer sets that calls rotate through; at least 1 */
  double budget; /* seconds for each contender. One whose first call takes far longer is timed by that call alone. */
} kiln_timer;

kiln_status kiln_time(kiln_timer timer, kiln_contender *contenders, int count);

/* How many sets push each other out of L2, for a call that moves `traffic` bytes and whose set takes `footprint`.
 * Calls of very few bytes would need more sets than a batch has calls, and are left warm. */
int kiln_timer_sets(const kiln_target *target, double traffic, double footprint);

/* Whether that many sets do. */
bool kiln_timer_cold(const kiln_target *target, double traffic, int sets);

#endif
