/* What an operator accepts is found by asking it, so that its metadata cannot disagree with its code. */
#ifndef KILN_DISPATCH_METADATA_H
#define KILN_DISPATCH_METADATA_H

#include "dispatch/dispatch.h"

/* Whether it accepts some call with these words of a recipe, which end with NULL. It fails if they do not parse. */
kiln_status kiln_operator_takes(kiln_operator op, const char *const *words, bool *takes);

#endif
