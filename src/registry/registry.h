/* The one list of operations and families. */
#ifndef KILN_REGISTRY_REGISTRY_H
#define KILN_REGISTRY_REGISTRY_H

#include "dispatch/context.h"

KILN_PRIVATE const kiln_catalog *kiln_registry(void);

/* NULL when there is none of that name. */
KILN_PRIVATE const kiln_operation *kiln_operation_named(const char *name);

#endif
