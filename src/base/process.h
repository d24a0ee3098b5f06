/* Running another program, and finding one that is installed beside a library. */
#ifndef KILN_BASE_PROCESS_H
#define KILN_BASE_PROCESS_H

#include "base/status.h"

/* The folder of the program or shared library that holds an address, or NULL. The caller frees it. */
char *kiln_folder_of_code(const void *address);

typedef enum {
  KILN_PROCESS_SUCCEEDED,
  KILN_PROCESS_BROKE,  /* it crashed, or was killed for running out of time */
  KILN_PROCESS_GAVE_UP /* it could not be started, reported a failure, or was interrupted */
} kiln_ending;

/* Runs the program at words[0] for up to `seconds`, with no input or output and with no shell. `settings`, each
 * NAME=VALUE, come before this process's environment. Both lists end with NULL. Unless it succeeds, the message says
 * how it ended. */
kiln_ending kiln_process_run(const char *const *words, const char *const *settings, double seconds);

#endif
