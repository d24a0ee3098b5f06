/* Choosing an operator for a call, and running it. Nothing here knows an operation by name. */
#ifndef KILN_DISPATCH_DISPATCH_H
#define KILN_DISPATCH_DISPATCH_H

#include "dispatch/context.h"

/* Every operator of the call's operation, best first: by tier and then by estimate, then those of tuned families that
 * have no cost model, and last those that decline. The caller frees *candidates. */
kiln_status kiln_rank(const kiln_context *context, const kiln_call *call, kiln_candidate **candidates, int *count);

/* What a choice rests on. */
typedef enum {
  KILN_CHOSEN_ALONE,    /* there is nothing to compare it with */
  KILN_CHOSEN_FOR_GOOD, /* by the cost model, for a call that is never measured */
  KILN_CHOSEN_MEASURED,
  KILN_CHOSEN_BORROWED,
  KILN_CHOSEN_ELSEWHERE, /* borrowed from another model of GPU */
  KILN_CHOSEN_BY_MODEL
} kiln_basis;

typedef struct {
  kiln_operator op;
  kiln_basis basis;
  const json_t *record; /* the winner's, if it is one; it lasts as long as the context */
} kiln_choice;

/* How to choose for a call and its children. */
typedef struct {
  kiln_context *context;
  int32_t mode;             /* a kiln_tune_mode other than the default */
  bool for_user;            /* the call is traced and recorded, and bound by $KILN_REQUIRE_TUNE_CACHE */
  bool thorough;            /* every candidate is timed, for longer, and it is an error if no winner is stored */
  kiln_trial_effort trials; /* for untried families */
  kiln_artifact *backlog;   /* if set, the kernels that measuring would need are added to it, and nothing is measured */
  bool for_child;           /* it has gone on to a call's children */
  bool provisional;         /* set once it has made a choice that a winner may replace */
  const json_t *child_loan; /* set to the record of another GPU model's winner, once a child has borrowed one */
} kiln_chooser;

kiln_status kiln_choose(kiln_chooser *chooser, const kiln_call *call, kiln_choice *choice);

/* Such as "the nearest measured winner". */
const char *kiln_basis_text(kiln_basis basis);

/* Lists the kernels of an operator and of the children that `chooser` gives it. The caller destroys the artifact. */
kiln_status kiln_discover(kiln_chooser *chooser, kiln_operator op, const kiln_call *call, kiln_artifact **artifact);

/* Chooses and then discovers. What has to be measured on the way is first compiled all at once. */
kiln_status kiln_resolve(kiln_chooser *chooser, const kiln_call *call, kiln_choice *choice, kiln_artifact **artifact);

/* Compiles an artifact, and loads it if the device is a GPU. If that fails, it destroys it. */
kiln_status kiln_make_ready(kiln_context *context, kiln_artifact **artifact, int device);

/* Makes a given operator ready to run `call`, measuring nothing: created, compiled and loaded. The caller destroys it.
 */
kiln_status kiln_prepare(kiln_context *context, kiln_operator op, const kiln_call *call, kiln_artifact **artifact);

/* Checks the call's memory, finds it scratch memory as its options say, and launches it. */
kiln_status kiln_execute(kiln_artifact *artifact, const kiln_call *call);

/* The last two of those steps, for a call that was rehearsed. */
kiln_status kiln_launch(kiln_artifact *artifact, const kiln_call *call, uint64_t scratch_bytes);

/* What this thread's latest kiln_run() ran, or NULL. It lasts as long as that call's context. */
KILN_PRIVATE const kiln_artifact *kiln_last_artifact(void);

#endif
