/* What the operations along rows share. */
#ifndef KILN_OPS_ROWS_ROWS_H
#define KILN_OPS_ROWS_ROWS_H

#include "kiln/rows.h"
#include "operator/job.h"

enum { ROWS_M = 1, ROWS_N };

#endif
