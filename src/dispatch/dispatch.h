/* Choosing an operator for a call, and running it. Nothing here knows an operation by name. */
#ifndef KILN_DISPATCH_DISPATCH_H
#define KILN_DISPATCH_DISPATCH_H

#include "dispatch/context.h"

typedef struct {
  kiln_operator op;
  const char *declined; /* the reason, or NULL */
  double estimate;      /* microseconds; 0 outside the tuned tier */
} kiln_candidate;

/* Every operator of the call's operation, best first: by tier and then by estimate, with those that decline last.
 * The caller frees *candidates. */
kiln_status kiln_rank(const kiln_context *context, const kiln_call *call, kiln_candidate **candidates, int *count);

/* Chooses as kiln_run() does. */
kiln_resolver kiln_context_resolver(kiln_context *context);

/* Makes a given operator ready to run `call`: created, compiled and loaded. The caller destroys it. */
kiln_status kiln_prepare(kiln_context *context, kiln_operator op, const kiln_call *call, kiln_artifact **artifact);

/* Checks the call's memory, finds it scratch memory as its options say, and launches it. */
kiln_status kiln_execute(kiln_artifact *artifact, const kiln_call *call);

/* What this thread's latest kiln_run() ran, or NULL. It lasts as long as that call's context. */
KILN_PRIVATE const kiln_artifact *kiln_last_artifact(void);

#endif
