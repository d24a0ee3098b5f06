/* A context's insides. */
#ifndef KILN_DISPATCH_CONTEXT_H
#define KILN_DISPATCH_CONTEXT_H

#include "operator/artifact.h"

/* The operations and families that a context knows. */
typedef struct {
  const kiln_operation *const *operations;
  int operation_count;
  const kiln_family *const *families;
  int family_count;
} kiln_catalog;

struct kiln_context {
  const kiln_catalog *catalog;
  char *cache_dir; /* NULL when there is nowhere to keep files */
  bool trace;      /* $KILN_DEBUG_TUNE */
  kiln_kernel_cache *kernels;
  kiln_mutex mutex;
  kiln_map artifacts; /* by bucket: a list, since a few calls in a bucket may need other kernels than the rest */
};

kiln_status kiln_context_open(const kiln_catalog *catalog, const kiln_settings *settings, kiln_context **context);

/* The operation with a kiln_op, or the one whose argument struct this is. */
kiln_status kiln_catalog_find(const kiln_catalog *catalog, int32_t id, const kiln_operation **operation);
kiln_status kiln_catalog_operation(const kiln_catalog *catalog, const kiln_header *args,
                                   const kiln_operation **operation);

#endif
