/* Trials of untried families. One is chosen on a GPU model only after `kiln check` has passed there, and the first call
 * that could use it runs that command in another process, where a fault or a hang does no harm.
 *
 * Each trial has a JSON file in checks/, named by GPU model, family, revision and Kiln's version. Whoever starts a
 * trial first writes that it has, so that the ranks of a job do not all start one. */
#ifndef KILN_DISPATCH_TRIALS_H
#define KILN_DISPATCH_TRIALS_H

#include "base/json.h"
#include "base/system.h"
#include "operator/family.h"

/* Threads may share it. */
typedef struct {
  const char *cache_dir;    /* borrowed; NULL when there is nowhere to keep files */
  char *command;            /* $KILN_COMMAND, or NULL */
  double timeout;           /* $KILN_CHECK_TIMEOUT */
  bool trusts;              /* every family counts as passed */
  kiln_mutex mutex;         /* for what follows */
  json_t *records, *warned; /* by file's name */
} kiln_trials;

kiln_status kiln_trials_open(kiln_trials *trials, const char *cache_dir);
void kiln_trials_close(kiln_trials *trials);

typedef enum {
  KILN_TRIALS_LOOK, /* only consults the store */
  KILN_TRIALS_WARN, /* also warns, once, of each family that it holds back */
  KILN_TRIALS_START /* first runs any trial that nobody has started, and waits for it */
} kiln_trial_effort;

/* Has the ranked candidates that may not be chosen yet decline, and says whether there were any. For a GPU that is only
 * described, every family counts as passed. */
bool kiln_trials_screen(kiln_trials *trials, const kiln_call *call, kiln_trial_effort effort,
                        kiln_candidate *candidates, int count);

/* Whether a family may be chosen, by what screening has found. */
bool kiln_trials_allow(kiln_trials *trials, const kiln_family *family, const kiln_target *target);

/* Stores how a whole family's check went: `failure` is NULL if it passed. */
kiln_status kiln_trials_store(kiln_trials *trials, const kiln_family *family, const kiln_target *gpu,
                              const char *failure);

#endif
