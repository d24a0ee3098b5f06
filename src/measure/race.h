/* Timing contenders that are ordinary calls, by turns. On a GPU they go through the gate, and the cost of its events,
 * which an empty kernel shows in the same rounds, is taken off. */
#ifndef KILN_MEASURE_RACE_H
#define KILN_MEASURE_RACE_H

#include "device/kernel.h"
#include "measure/nvml.h"

enum { KILN_MAX_SAMPLES = 100000, KILN_RUNNER_ERROR_SIZE = 512 };

typedef struct {
  /* Makes one call, which on a GPU queues its work on the race's stream. */
  kiln_status (*call)(void *data);
  /* Optional, with KILN_CPU as the device: makes that many calls, and times them by a clock of its own. */
  kiln_status (*time)(void *data, int calls, double *seconds);
  void *data;

  /* Results. */
  double *seconds; /* the caller's room for the samples, each the time of one call. A round gives each runner one. */
  double host_seconds, hertz; /* medians; 0 when they are not known */
  int dropped;                /* samples that were taken again, since the clock had fallen or the host was late */
  bool waits;                 /* it waits for the GPU, so some of the host's time is in its samples */
  bool idle;                  /* it queues nothing on the stream */
  bool strays;                /* its work goes on, on other streams, after this one has finished */
  kiln_utilization utilization;
  char error[KILN_RUNNER_ERROR_SIZE]; /* why it dropped out, which does not stop the others; empty if it finished */
} kiln_runner;

typedef struct {
  int device;
  void *stream;
  kiln_kernel_cache *kernels;
  int warm_up_calls; /* the fewest; warming up goes on until the clock has settled */
  int samples;
  bool cold;        /* flush a GPU's L2 before each call */
  bool utilization; /* afterwards, run each alone for long enough to ask NVML */

  /* Optional. It is called before each round, with those that count so far, and stops the race by failing. */
  kiln_status (*progress)(void *data, int rounds);
  void *data;
} kiln_race;

KILN_PRIVATE kiln_status kiln_race_run(const kiln_race *race, kiln_runner *runners, int count);

#endif
