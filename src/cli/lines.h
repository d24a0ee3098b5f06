/* The lines of a text file, as any editor saves them: with or without a byte order mark, and with any line ends. */
#ifndef KILN_CLI_LINES_H
#define KILN_CLI_LINES_H

#include "base/status.h"

#include <stdbool.h>

typedef struct {
  char *text; /* the whole file, which the caller frees */
  size_t size;
  const char *line; /* the current one, without its indent. It goes on to the end of the file */
  size_t length, number;
} cli_lines;

/* Starts before the first line. */
kiln_status cli_lines_read(const char *path, size_t limit, cli_lines *lines);

/* Moves to the next line that is not blank, if there is one. */
bool cli_lines_next(cli_lines *lines);

#endif
