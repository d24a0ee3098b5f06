/* What the launcher, the planner and the cost model of the Hopper GEMM share. */
#ifndef KILN_OPS_GEMM_SM90_H
#define KILN_OPS_GEMM_SM90_H

#include "ops/gemm/plan.h"

typedef struct {
  int tile_m, tile_n, consumers, schedule;
  int cluster_m, cluster_n, split_k; /* at most one is above 1 */
  int swap;                          /* it computes the transpose, so that tile_n counts the caller's rows */
} gemm_knobs;

void kiln_gemm_sm90_plan(gemm_plan *plan, const kiln_call *call, const gemm_knobs *k);
const char *kiln_gemm_sm90_declines(const kiln_call *call, const void *config);
double kiln_gemm_sm90_estimate(const kiln_call *call, const void *config);

#endif
