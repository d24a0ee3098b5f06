/* What the tests of tuning share: each starts in an empty folder, with an empty store in ./cache and TUNED as its mode.
 */
#ifndef KILN_TESTS_DISPATCH_STORE_H
#define KILN_TESTS_DISPATCH_STORE_H

#include "ops/fixture.h"
#include "support/shell.h"

int set_up_store(void **state);
#define WITH_A_STORE(test) \
  { #test, test, set_up_store, tear_down, &tiers[KILN_TIER_TUNED] }

/* Runs the tests, whose stores share their compiled kernels. In their shells, "$KILN" is the command and "$SELF" this
 * program. */
int run_with_stores(const struct CMUnitTest *tests, size_t count);

/* Replaces the context, as a new process would, with one made under a variable such as "KILN_DEBUG_TUNE", or NULL. */
void restart(const char *flag);

/* Each warning since the test began, a line each. */
const char *warnings(void);

/* Runs a call in a mode, and gives the operator that served it. */
kiln_operator run_in(kiln_sample *sample, kiln_tune_mode mode);

int stored_winners(void);

#endif
