/* The operation of kiln_embedding_args, and its families. */
#ifndef KILN_OPS_EMBEDDING_EMBEDDING_H
#define KILN_OPS_EMBEDDING_EMBEDDING_H

#include "kiln/operations.h"
#include "operator/job.h"

enum { EMBEDDING_B = 1, EMBEDDING_S, EMBEDDING_D, EMBEDDING_V, EMBEDDING_P, EMBEDDING_T };

extern const kiln_operation kiln_embedding_operation;
extern const kiln_family kiln_embedding_cpu, kiln_embedding_general, kiln_embedding_vector;

#endif
