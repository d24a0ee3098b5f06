/* An artifact is an operator made ready for a kind of call: its child operators chosen, and all their kernels
 * compiled. Threads may share it. It borrows its kernels from the cache that compiled them. */
#ifndef KILN_OPERATOR_ARTIFACT_H
#define KILN_OPERATOR_ARTIFACT_H

#include "device/graph.h"
#include "device/kernel.h"
#include "operator/family.h"

#include <stdatomic.h>

/* Chooses the operator for a child call. */
typedef struct {
  kiln_status (*choose)(void *data, const kiln_call *call, kiln_operator *op); /* `op` may hold a preference */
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

struct kiln_artifact {
  kiln_operator op;
  int arch;
  kiln_child *children; /* of every depth, in the order of their first calls */
  int child_count;
  kiln_bound_kernel *kernels;
  int kernel_count;
  uint64_t zeroed_bytes; /* at the start of its scratch memory */
  atomic_uint loaded;    /* a bit for each device */
  kiln_graphs graphs;
  const kiln_operator *listing; /* its operator, if the public interface made it */
};

/* Chooses children and lists kernels, without compiling them. */
kiln_status kiln_artifact_create(kiln_operator op, const kiln_call *call, kiln_resolver resolver,
                                 kiln_artifact **artifact);

bool kiln_artifact_same_choices(const kiln_artifact *a, const kiln_artifact *b);

/* Lists a kernel, unless it is listed. */
kiln_status kiln_artifact_add_kernel(kiln_artifact *artifact, const kiln_kernel_spec *spec);

/* Lists the kernels of `other` in `batch`, and destroys it. A batch starts zeroed, and serves to compile many
 * artifacts' kernels at once; free its `kernels` when done. */
kiln_status kiln_artifact_absorb(kiln_artifact *batch, kiln_artifact *other);

/* Compiles the kernels, in parallel. It needs no GPU. */
kiln_status kiln_artifact_compile(kiln_artifact *artifact, kiln_kernel_cache *cache);

/* Loads the compiled kernels on a device. */
kiln_status kiln_artifact_load(kiln_artifact *artifact, int device);

/* Gives the scratch bytes that `call` needs, or KILN_STALE if the artifact cannot serve it. */
kiln_status kiln_artifact_rehearse(const kiln_artifact *artifact, const kiln_call *call, uint64_t *scratch_bytes);

/* The same, for a call of its operation and architecture that its operator is known to accept. */
kiln_status kiln_artifact_rehearse_accepted(const kiln_artifact *artifact, const kiln_call *call,
                                            uint64_t *scratch_bytes);

/* Queues a rehearsed call on its options' stream, on a device that has been entered. It never compiles, allocates
 * device memory or waits. */
kiln_status kiln_artifact_launch(kiln_artifact *artifact, const kiln_call *call, void *scratch);

#endif
