/* Checking and then timing several operators on one call. */
#ifndef KILN_DISPATCH_BENCHMARK_H
#define KILN_DISPATCH_BENCHMARK_H

#include "dispatch/reference.h"
#include "measure/statistics.h"

/* A budget that gives steady figures. */
#define KILN_BENCHMARK_SECONDS 30e-3

typedef struct {
  kiln_candidate candidate;
  kiln_summary seconds; /* with a count of 0 if it could not be run */
  bool judged;          /* false for one that could not be run, and for the reference itself */
  kiln_verdict verdict; /* its fault also says why it could not be run */
} kiln_entry;

typedef struct {
  kiln_recipe recipe;
  int device;
  kiln_options options;
  uint64_t seed;
  double budget; /* seconds of timing for each entry; with 0 they are only checked */
  kiln_entry *entries;
  int entry_count;

  /* Results, beside those in the entries. */
  const kiln_family *reference; /* NULL for a call with a handle, which answers for its own accuracy */
  bool cold;                    /* the calls rotated through more memory than L2 holds */
} kiln_benchmark;

/* An operator that fails to compile or gives wrong results does not stop the others. */
kiln_status kiln_benchmark_run(kiln_context *context, kiln_benchmark *benchmark);

#endif
