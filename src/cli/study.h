/* A study's file: JSON Lines, each with the times of every candidate for one call on one GPU model. */
#ifndef KILN_CLI_STUDY_H
#define KILN_CLI_STUDY_H

#include "base/json.h"

#include <stdio.h>

typedef struct {
  const char *path, *gpu;
  json_t *done; /* its keys are the calls that the file has for this GPU model */
  FILE *file;
} cli_study;

/* Opens a file to add to, and drops a line that an earlier run left unfinished. One that holds anything but a study of
 * this version is refused, and left as it is. Close it even after a failure. */
kiln_status cli_study_open(cli_study *study, const char *path, const char *gpu);
void cli_study_close(cli_study *study);

/* Takes over `candidates`. */
kiln_status cli_study_add(cli_study *study, const char *call, json_t *candidates);

#endif
