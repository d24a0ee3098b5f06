/* Failing with a message, and warning. */
#ifndef KILN_BASE_STATUS_H
#define KILN_BASE_STATUS_H

#include "kiln/core.h"

/* Marks a function that the Python extension may call. It is exported, but is no part of the API. */
#define KILN_PRIVATE KILN_API

#define KILN_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Returns from the calling function unless `call` gives KILN_OK. */
#define KILN_TRY(call)                    \
  do {                                    \
    kiln_status tried_ = (call);          \
    if (tried_ != KILN_OK) return tried_; \
  } while (0)

enum { KILN_MESSAGE_SIZE = 4096 }; /* longer messages are cut */

KILN_PRIVATE void kiln_set_error(const char *format, ...) KILN_PRINTF(1);

/* Sets this thread's message and gives `status`. The arguments may include kiln_last_error(), to add context. */
#define KILN_FAIL(status, ...) (kiln_set_error(__VA_ARGS__), (status))

#define KILN_NO_MEMORY() KILN_FAIL(KILN_OUT_OF_MEMORY, "out of host memory")

void kiln_warn(const char *format, ...) KILN_PRINTF(1);

#endif
