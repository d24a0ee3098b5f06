/* The parameters of this folder's kernels. */
#ifndef KILN_OPS_CROSS_ENTROPY_PARAMS_CUH
#define KILN_OPS_CROSS_ENTROPY_PARAMS_CUH

#include "ops/rows/params.cuh"

typedef struct {
  i64 ignore_index;
  float smoothing, z_loss, softcap, inverse_softcap;
  const float *total_weight, *weight_sum; /* for the backward pass; either may be NULL */
  row_params rows;
} cross_entropy_params;

/* Each block sums its share of `count` pairs of a loss and a weight. They are those of rows, or of `partials` if that
 * is not NULL. The sums go to the block's place in `sums`, or if that is NULL, to `loss` and `total_weight`. */
typedef struct {
  i64 count, classes, ignore_index, weight_step;
  const float *partials, *losses;
  const void *target, *weight;
  float *sums, *loss, *total_weight;
  int takes_mean;
  strided losses_layout, target_layout;
} total_params;

typedef struct {
  const void *weight;
  i64 count, step;
  float *sum;
} weight_sum_params;

#endif
