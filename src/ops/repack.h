/* For the families that copy tensors into a form that TMA can address, and then call their own operation again. */
#ifndef KILN_OPS_REPACK_H
#define KILN_OPS_REPACK_H

#include "ops/convert/convert.h"

/* A view of scratch memory with the tensor's shape and the given dtype, whose rows TMA can address. */
kiln_tensor kiln_mappable_scratch(kiln_job *job, const kiln_tensor *like, kiln_dtype dtype);

/* The reason to decline a call that no copy would help, or NULL. */
const char *kiln_declines_unmappable_sizes(const kiln_call *call);

double kiln_estimate_repacking(const kiln_call *call, const void *config);

#endif
