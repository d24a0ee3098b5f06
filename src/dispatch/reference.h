/* What a call's outputs should be, and judging an operator's by them. */
#ifndef KILN_DISPATCH_REFERENCE_H
#define KILN_DISPATCH_REFERENCE_H

#include "dispatch/dispatch.h"
#include "operator/sample.h"

typedef struct kiln_reference kiln_reference;

/* Whether the cpu tier can serve as this call's reference in well under a second. */
bool kiln_reference_suits_cpu(const kiln_call *call);

/* A sample with the recipe's inputs, and outputs of its own that are float32 where they can be. */
kiln_status kiln_reference_sample(const kiln_recipe *recipe, int device, uint64_t seed, kiln_sample **twin);

/* Lists the kernels that the next function needs on a GPU. */
kiln_status kiln_reference_discover(kiln_context *context, const kiln_recipe *recipe, int device,
                                    kiln_artifact **artifact);

/* Runs such a sample by its device's plain tier, cpu or general, and keeps up to `limit` elements of each output. */
kiln_status kiln_reference_take(kiln_context *context, kiln_sample *twin, int64_t limit, kiln_reference **reference);

/* Both steps in one. */
kiln_status kiln_reference_create(kiln_context *context, const kiln_recipe *recipe, int device, uint64_t seed,
                                  int64_t limit, kiln_reference **reference);
void kiln_reference_destroy(kiln_reference *reference);

const kiln_family *kiln_reference_family(const kiln_reference *reference);

typedef struct {
  double relative, largest, used; /* the errors of kiln_comparison, for the worst output */
  char fault[512];                /* empty when every output is within its tolerance */
} kiln_verdict;

/* Judges the outputs of `call`, which an operator of `tier` has run. */
kiln_status kiln_reference_judge(const kiln_reference *reference, const kiln_call *call, kiln_tier tier,
                                 kiln_verdict *verdict);

/* Runs a sample's first set once, with a workspace that is just large enough, and waits for it. */
kiln_status kiln_sample_run(kiln_sample *sample, kiln_artifact *artifact);

#endif
