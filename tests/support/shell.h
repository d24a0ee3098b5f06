/* Running other programs, as a user's shell does. */
#ifndef KILN_TESTS_SUPPORT_SHELL_H
#define KILN_TESTS_SUPPORT_SHELL_H

#include "base/status.h"

/* To go before a command. */
#define NO_DRIVER "KILN_DRIVER_LIBRARY=/nonexistent "
#define NO_NVRTC "KILN_NVRTC_LIBRARY=/nonexistent "

/* Fails unless the line ends with this status. It gives all that was printed, which lasts until the next line is run.
 */
const char *shell(int status, const char *format, ...) KILN_PRINTF(2);

#endif
