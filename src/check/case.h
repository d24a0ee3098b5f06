/* A case is one operator on one made-up call. */
#ifndef KILN_CHECK_CASE_H
#define KILN_CHECK_CASE_H

#include "dispatch/dispatch.h"
#include "operator/recipe.h"

typedef struct {
  kiln_operator op;
  kiln_recipe recipe;
  int device;
  kiln_options options;
  uint64_t seed; /* of the inputs' values */

  /* For a call too large for a reference: words that cut the recipe down to its last rows, which alone are compared. */
  const char *tail;
} kiln_case;

/* Case numbers take turns at sizes below, at and above a tile, mixed sizes, long sums, and more tiles than blocks. */
enum { KILN_CASE_SHAPES = 6 };

/* Makes up the `number`th case for an operator, varying all that the operator accepts: dtypes, layouts, optional
 * tensors, aliasing, scalars and sizes. Fails with KILN_UNSUPPORTED if it finds no call that the operator accepts. */
kiln_status kiln_case_invent(kiln_operator op, int device, uint64_t seed, int number, kiln_case *result);

/* The same, for a target that need not be in this machine. */
kiln_status kiln_case_invent_for(kiln_operator op, const kiln_target *target, uint64_t seed, int number,
                                 kiln_case *result);

/* Told just before and after a case's own kernels run. */
typedef struct {
  void (*begin)(void *data, const kiln_case *test);
  void (*end)(void *data, kiln_status status);
  void *data;
} kiln_case_watcher;

/* Fails unless the outputs match the reference and nothing else was written. `watcher` may be NULL. */
kiln_status kiln_case_run(kiln_context *context, const kiln_case *test, const kiln_case_watcher *watcher);

/* Adds the command that runs this case alone to `text`. */
void kiln_case_describe(const kiln_case *test, kiln_text *text);

#endif
