/* Describing tensors and grids to kernels, and what cost models share. */
#ifndef KILN_OPS_LAYOUT_H
#define KILN_OPS_LAYOUT_H

#include "operator/call.h"
#include "ptx/types.cuh"

#include <math.h>

/* A tensor's first `rank` dimensions, with neighbours merged wherever one stride serves both. */
strided kiln_strided(const kiln_tensor *tensor, int rank);

/* A tensor as rows along its last dimension. An absent one has NULL data. */
strided_rows kiln_strided_rows(const kiln_tensor *tensor);

/* The most elements, up to the power of two `most`, in which a tensor's rows can be moved as whole, aligned vectors. */
int kiln_widest_vector(const kiln_tensor *tensor, int most);

/* The grid of a persistent kernel. Under an SM budget it has one block for each SM, since the GPU would spread more of
 * them over the SMs that are meant to stay free. */
static inline int64_t kiln_resident_blocks(const kiln_call *call, int blocks_per_sm) {
  return (int64_t)call->target->sm_count * (call->options.num_sms ? 1 : blocks_per_sm);
}

/* Blocks for a kernel that loops over its `tasks`: one each, up to as many as keep the GPU full. */
int64_t kiln_looping_blocks(const kiln_call *call, int64_t tasks);

/* Microseconds for a launch that moves `bytes` through device memory, on a GPU like the H100. */
static inline double kiln_streaming_time(double bytes) { return 2 + bytes / 2.9e6; }

/* A maximum that is rounded off, since two limits that nearly meet also hinder each other. */
static inline double kiln_soft_max(double a, double b, double sharpness) {
  return pow(pow(a, sharpness) + pow(b, sharpness), 1 / sharpness);
}

/* The `declines` and `estimate` of a family that streams through dense tensors which start on 16-byte boundaries. */
const char *kiln_declines_unless_flat(const kiln_call *call, const void *config);
double kiln_estimate_streaming(const kiln_call *call, const void *config);

/* Defines kiln_OP_general, and a tuned kiln_OP_SUFFIX with that estimate. One `run` serves both. */
#define KILN_STREAMING_FAMILIES(op, suffix, declining, running)                                                  \
  const kiln_family kiln_##op##_general = {                                                                      \
      .name = #op "_general", .operation = &kiln_##op##_operation, .tier = KILN_TIER_GENERAL, .run = (running)}; \
  const kiln_family kiln_##op##_##suffix = {.name = #op "_" #suffix,                                             \
                                            .operation = &kiln_##op##_operation,                                 \
                                            .tier = KILN_TIER_TUNED,                                             \
                                            .declines = (declining),                                             \
                                            .estimate = kiln_estimate_streaming,                                 \
                                            .run = (running)}

#endif
