/* An artifact is an operator made ready for a kind of call: its child operators chosen, and all their kernels
 * compiled. Threads may share it. It borrows its kernels from the cache that compiled them. */
#ifndef KILN_OPERATOR_ARTIFACT_H
#define KILN_OPERATOR_ARTIFACT_H

#include "device/graph.h"
#include "device/kernel.h"
#include "operator/family.h"

/* Chooses the operator for a child call. */
typedef struct {
  kiln_status (*choose)(void *data, const kiln_call *call, kiln_operator *op);
  void *data;
} kiln_resolver;

typedef struct {
  kiln_hash contract;
  kiln_operator op;
} kiln_child;

typedef struct {
  kiln_kernel_spec spec;
  kiln_kernel *kernel;
} kiln_bound_kernel;

typedef struct kiln_artifact {
  kiln_operator op;
  int arch;
  kiln_child *children; /* of every depth, in the order of their first calls */
  int child_count;
  kiln_bound_kernel *kernels;
  int kernel_count;
  kiln_graphs graphs;
  struct kiln_artifact *next; /* for its owner's use */
} kiln_artifact;

/* Chooses children and lists kernels, without compiling them. */
kiln_status kiln_artifact_create(kiln_operator op, const kiln_call *call, kiln_resolver resolver,
                                 kiln_artifact **artifact);
void kiln_artifact_destroy(kiln_artifact *artifact);

/* Compiles the kernels, in parallel. It needs no GPU. */
kiln_status kiln_artifact_compile(kiln_artifact *artifact, kiln_kernel_cache *cache);

/* Loads the compiled kernels on a device. */
kiln_status kiln_artifact_load(kiln_artifact *artifact, int device);

/* Gives the scratch bytes that `call` needs, or KILN_STALE if the artifact cannot serve it. */
kiln_status kiln_artifact_rehearse(const kiln_artifact *artifact, const kiln_call *call, uint64_t *scratch_bytes);

/* Queues a rehearsed call on its options' stream, on a device that has been entered. It never compiles, allocates
 * device memory or waits. */
kiln_status kiln_artifact_launch(kiln_artifact *artifact, const kiln_call *call, void *scratch);

#endif
