/* A manifest's calls, cut into cells: the pieces of work that shards share out.
 *
 * A call is one cell, unless it has ranges such as M=1..4096. Then each bucket, or each combination of buckets, is a
 * cell, which holds the few calls that stand for all of its token counts: the ends, an odd one and an aligned one. */
#ifndef KILN_CLI_CELLS_H
#define KILN_CLI_CELLS_H

#include "base/status.h"

#include <jansson.h>

/* Gives an array of cells, each an array of calls as text with the largest first. All of them are valid. */
kiln_status cli_read_cells(const char *path, json_t **cells);

#endif
