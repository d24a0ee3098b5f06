/* Choosing many cases, and running them side by side. */
#ifndef KILN_CHECK_SUITE_H
#define KILN_CHECK_SUITE_H

#include "check/case.h"

typedef enum { KILN_RUNNING, KILN_PASSED, KILN_FAILED, KILN_SKIPPED, KILN_OUTCOME_COUNT } kiln_outcome;

enum { KILN_USUAL_ROUNDS = 3, KILN_MAX_ROUNDS = 1000 };

/* Start it zeroed, but for the first seven members. */
typedef struct {
  kiln_context *context;
  int device;
  const char *pattern; /* see pattern.h */
  uint64_t seed;

  /* The fewest made-up cases for a chosen operator, and for each shape in a tuned family. Other families have no tiles,
   * and take half as many of each shape. */
  int rounds;

  /* Hears of each case's start and outcome, from one thread at a time. `subject` is a command that runs the case alone,
   * or the name of what has no case. `reason` is empty unless it failed or was skipped. `family` is NULL for a large
   * call that was skipped. */
  void (*report)(void *data, const kiln_family *family, kiln_outcome outcome, const char *subject, const char *reason);
  void *data;

  kiln_case *cases;
  int case_count;
  int tally[KILN_OUTCOME_COUNT];
} kiln_suite;

/* Adds made-up cases for every family: for all of its operators, or for enough to have every pair of knob values. */
kiln_status kiln_suite_add_families(kiln_suite *suite, bool every_operator);

/* Adds one call: for every operator that accepts it, or for each family's best. `tail` is as in kiln_case. */
kiln_status kiln_suite_add_call(kiln_suite *suite, const kiln_recipe *recipe, const kiln_options *options,
                                const char *tail, bool every_operator);

/* Adds calls with more than 2^31 elements in a tensor. They need a GPU with tens of gigabytes. */
kiln_status kiln_suite_add_large(kiln_suite *suite);

/* Runs the cases, counts their outcomes, and forgets them. */
kiln_status kiln_suite_run(kiln_suite *suite);

/* Marks in `chosen` operators that have, between them, every pair of knob values that the `eligible` ones have. */
void kiln_cover_knob_pairs(const kiln_family *family, const bool *eligible, uint64_t seed, bool *chosen);

#endif
