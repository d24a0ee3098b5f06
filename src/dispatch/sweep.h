/* A sweep checks and times a contest's candidates on made-up tensors, and stores the winner. */
#ifndef KILN_DISPATCH_SWEEP_H
#define KILN_DISPATCH_SWEEP_H

#include "dispatch/dispatch.h"

/* A result may use this much of a tolerance on the inputs that it is checked on, to leave room for others. */
#define KILN_HEADROOM 0.8

/* *winner is left as it is unless there is a new one, which there may be even if the store could not be written. */
kiln_status kiln_sweep(const kiln_chooser *chooser, const kiln_contest *contest, const kiln_call *call,
                       kiln_winner *winner);

/* Times every tuned operator that accepts the problem, and stores nothing. *results is as a record's "candidates". */
kiln_status kiln_study(kiln_context *context, const kiln_problem *problem, int device, json_t **results);

#endif
