/* Which operator a chunk's products get.
 *
 * Long products that follow one another hold the GPU at its power limit, where the operator that moves the fewest bytes
 * leaves the highest clock. Neither the cost model nor a sweep, which times one product in bursts, can see that. */
#include "base/integer.h"
#include "layers/loss/loss.h"
#include "ops/gemm/gemm.h"
#include "ops/gemm/sm90.h"

#include <string.h>

/* Large tiles, in pairs that share their loads of b. */
static const gemm_knobs frugal = {.tile_m = 128,
                                  .tile_n = 256,
                                  .consumers = 2,
                                  .schedule = GEMM_TOGETHER,
                                  .cluster_m = 2,
                                  .cluster_n = 1,
                                  .split_k = 1};

static const double least_flops = 1e11, least_busy = 0.75;

/* The share of the SMs' time that goes into the result, and not into its edges or an idle end. */
static double busy_share(const kiln_call *call) {
  int64_t rows = (int64_t)frugal.tile_m * frugal.cluster_m, pairs = call->target->sm_count / frugal.cluster_m;
  int64_t tiles = kiln_ceil_div(call->size[GEMM_M], rows) * kiln_ceil_div(call->size[GEMM_N], frugal.tile_n);
  return (double)(call->size[GEMM_M] * call->size[GEMM_N]) /
         (double)(kiln_round_up(tiles, pairs) * rows * frugal.tile_n);
}

static kiln_operator prefer_frugal(const kiln_call *call) {
  if (kiln_call_flops(call) < least_flops || call->options.determinism == KILN_BATCH_INVARIANT)
    return (kiln_operator){0};
  for (int i = 0; i < kiln_family_operator_count(&kiln_gemm_sm90); i++) {
    kiln_operator op = kiln_family_operator(&kiln_gemm_sm90, i);
    if (memcmp(op.config, &frugal, sizeof frugal) == 0 && !kiln_operator_declines(op, call) &&
        busy_share(call) >= least_busy)
      return op;
  }
  return (kiln_operator){0};
}

kiln_status kiln_loss_multiply(kiln_job *job, const kiln_gemm_args *gemm) {
  if (!kiln_tensor_present(&gemm->out)) return KILN_OK;
  return kiln_job_call_preferring(job, &kiln_gemm_operation, &gemm->header, prefer_frugal);
}
