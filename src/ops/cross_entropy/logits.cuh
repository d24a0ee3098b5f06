/* What the forward and backward kernels share. */
#ifndef KILN_OPS_CROSS_ENTROPY_LOGITS_CUH
#define KILN_OPS_CROSS_ENTROPY_LOGITS_CUH

#include "ops/cross_entropy/params.cuh"
#include "ops/rows/walk.cuh"

enum { X, TARGET, WEIGHT };

DEVICE i64 target_of(const row_walk *walk) {
  return load_integer(address_of(walk->p, TARGET, walk->row, 0), DTYPE_OF(TARGET), 0);
}

DEVICE bool is_class(const row_walk *walk, i64 target) { return target >= 0 && target < walk->p->width; }

DEVICE float weight_of(const row_walk *walk, i64 target) {
  return PRESENT(WEIGHT) && is_class(walk, target) ? get_element(walk->p, WEIGHT, 0, target) : 1;
}

/* The usual call gets a loop of its own, since an instruction that is switched off still takes its turn. */
DEVICE bool is_plain(const cross_entropy_params *params) { return params->softcap == 0 && params->smoothing == 0; }

/* A capped logit over the cap. */
DEVICE float squash(const cross_entropy_params *params, float x) {
  if (PRECISE) return tanhf(x * params->inverse_softcap);
  return 1 - 2 * fast_reciprocal(1 + fast_exp2(x * (2 * LOG2_E * params->inverse_softcap)));
}

#endif
